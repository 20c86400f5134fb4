#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace doppio {

// Which parts of a net go to a backend. See backend.h.
struct OffloadOptions {
  std::string name{};  // Empty for none.
  // Operators that stay on Doppio, each by its type, its name or the name of its first output.
  std::vector<std::string> keep_back{};
  // Subgraphs of fewer operators stay too.
  int64_t min_subgraph = 1;
};

}  // namespace doppio
