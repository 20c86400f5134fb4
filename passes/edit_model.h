#pragma once

#include <map>
#include <string>
#include <vector>

#include "doppio/predictor.h"

namespace doppio {

// A blob that is written more than once stands for its last value.
struct Edits {
  std::vector<std::string> inputs{};             // Blobs that become inputs.
  std::vector<std::string> outputs{};            // By default the net's own.
  std::map<std::string, std::string> renames{};  // From old names to new ones, all at once.
};

// With inputs or outputs, only the operators on which the outputs' values depend remain, and those
// that go need not be supported. Weights that nothing reads are left out, as are control inputs.
DOPPIO_API Model EditModel(Model model, const Edits& edits);

}  // namespace doppio
