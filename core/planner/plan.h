#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/planner/step.h"
#include "doppio/detail/call.h"

namespace doppio::internal {

// Lists of integers, one after another in one array.
class Lists {
 public:
  size_t size() const { return ends_.size() - 1; }
  std::span<const int> operator[](int list) const {
    return {items_.data() + ends_[list], items_.data() + ends_[list + 1]};
  }
  void Append(std::span<const int> list) {
    items_.insert(items_.end(), list.begin(), list.end());
    ends_.push_back(items_.size());
  }
  // For each number below `limit`, the lists that hold it, in order.
  Lists Inverse(size_t limit) const;

 private:
  std::vector<int> items_;
  std::vector<size_t> ends_{0};
};

// Where one value lives, and what may be done with it.
struct SlotPlan {
  std::string name;
  Slot::Home home = Slot::Home::kPrivate;
  bool used = true;
  bool optional = false;
  bool replaced = false;               // For kEntry: a step writes its blob.
  int constant = -1;                   // For kConstant: its index in Plan::constants.
  int buffer = -1;                     // For kArena.
  int writer = -1;                     // Its index in Plan::steps.
  std::vector<Origin> first_reader{};  // For kEntry, to name in a message.
  int root = -1;            // The slot that owns the memory: itself, unless it is a kView.
  int place_in = -1;        // The slot whose memory it may be written into.
  bool may_stride = false;  // Its writer can leave gaps between rows.
};

// Chains of steps that can only run one after another. Threads take whole chains.
struct Tasks {
  Lists steps;
  Lists successors;
  std::vector<int> predecessor_counts;
  std::vector<int> roots;
};

// Flat steps over integer slots. List order is a valid order, and so is any that `tasks` allows.
struct Plan {
  NetSpec header;
  std::vector<Step> steps;
  std::vector<Step> shape_steps;  // Inferred among the steps, but no part of a run: see Timing.
  std::vector<SlotPlan> slots;
  std::vector<Blob> constants;  // Of one that only Pack read, just the type is left.
  std::vector<int> entries, results;
  std::vector<int>
      early_results;  // Allocated before the run, since other values may be placed in them.
  int buffer_count = 0;
  Tasks tasks;  // Empty if the steps must run in list order.
  uint32_t traits = 0;
  bool defers = false;  // Some step is deferred.
};

// What a node's Pack has made at load time, and which of its inputs' values Run still needs.
struct Packed {
  Box state;
  std::vector<bool> needed;
};
// Calls the Pack of a node whose packed inputs are all constant.
using Packer = std::function<Packed(const NetSpec& header, const Node& node)>;

// Consumes the graph.
Plan MakePlan(Graph graph, const Packer& pack);

// The stages of MakePlan.

// By node id.
std::vector<Timing> ChooseTimings(const Graph& graph);
// The steps that each one must wait for, given those that its control inputs add.
Lists FindPredecessors(const Plan& plan, const Lists& users, const Lists& control);
Tasks MakeTasks(const Lists& predecessors);
// Gives each kArena slot a buffer. `users` lists the steps that touch each root slot's memory.
// Without predecessors, the steps run in list order.
void AssignBuffers(Plan& plan, const Lists& users, const Lists* predecessors);

}  // namespace doppio::internal
