#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/planner/plan.h"
#include "doppio/net.h"

namespace doppio::internal {

// What a Net shares among its copies.
struct Program {
  static const Program& Of(const Net& net) { return *net.program_; }

  std::string name;
  // One, unless an operator uses blobs that it does not list: that has a plan to itself, between
  // those of the operators before and after it.
  std::vector<Plan> plans;
  std::vector<std::string> inputs, optional_inputs, outputs;
  std::vector<std::string> constants;  // Those that the net reads.
  uint32_t traits = 0;
  int partitions = 0;  // Those that went to a backend.
};

}  // namespace doppio::internal
