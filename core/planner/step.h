#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "doppio/graph.h"

namespace doppio::internal {

// When a step's outputs are computed.
enum class Timing : uint8_t {
  kEveryRun,
  kWithShapes,  // Whenever it is inferred: it depends only on shapes, and other shapes on it.
  kTypesOnly,   // Never, since only their types are needed.
};

// One operator of a plan. Immutable, and shared by every workspace that runs it.
struct Step {
  // An output that goes to the blob that one of the inputs came from.
  struct Overwrite {
    int output = 0;          // Its index among the outputs.
    int entry = 0;           // The slot of the blob's old value.
    bool may_share = false;  // The operator can work in that value's memory.
  };

  // Refers to the node's struct; slots are for the caller to fill in.
  explicit Step(const Node& node);

  void (*run)(const void* op, OpContext& ctx);
  const void* op;
  // Needs nothing before `run` but memory for its outputs, and nothing after it.
  bool plain = false;
  // Its outputs' types depend on values, so it is inferred when its turn comes.
  bool deferred = false;
  bool reads_values = false;  // Infer reads values that a run computes, so it repeats on each run.
  Timing timing = Timing::kEveryRun;
  size_t steps_before = 0;  // For a shape step: how many of Plan::steps precede it.
  bool makes_outputs;
  uint32_t traits;
  const Schema* schema;
  size_t listed_inputs;
  std::vector<int> inputs, outputs;  // Slots.
  std::vector<Overwrite> overwrites;
  std::vector<Step> parts;
  std::vector<Origin> origins;
  std::optional<uint32_t> seed;
  Box owned_op;
  Box packed;  // Set at load time if all the inputs that it packs are constant.
};

inline Step::Step(const Node& node)
    : run(node.schema->run),
      op(node.op.get()),
      makes_outputs(node.schema->infer == nullptr || (node.traits & kMakesOutputs) != 0),
      traits(node.traits),
      schema(node.schema),
      listed_inputs(node.inputs.size() - node.unlisted_inputs),
      origins(node.origins),
      seed(node.spec.random_seed) {
  if (!node.parts.empty()) makes_outputs = false;
}

}  // namespace doppio::internal
