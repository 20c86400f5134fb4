#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/io/net_proto.h"
#include "doppio/workspace.h"

namespace doppio::internal {

// The most threads that one plan may have at a time.
inline constexpr int kMaxPlanThreads = 1024;

// A checked ExecutionStep.
struct PlanStep {
  std::string description;  // For messages: `file:line: step "name"`.
  // One round runs the nets or the substeps; the other list is empty.
  std::vector<const Net*> nets;
  std::vector<PlanStep> substeps;
  std::optional<int64_t> rounds;  // Without a number, until the stop blob is true.
  std::optional<std::string> stop_blob;
  int copies = 0;  // How many of each substep run side by side; 0 to run them in order.
  bool own_workspace = false;
  // Steps that run beside this one, each after every `interval` and once more at the end.
  std::vector<PlanStep> reporters;
  std::chrono::milliseconds interval{};
};

// The nets of a plan, by name.
using PlanNets = std::map<std::string, Net>;

// Checks the plan, creates its nets in the workspace and in `nets`, and returns its steps, which
// point into `nets`.
std::vector<PlanStep> LoadPlan(const PlanDef& plan, const io::Provenance& from,
                               Workspace& workspace, PlanNets& nets);

}  // namespace doppio::internal
