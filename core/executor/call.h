#pragma once

#include <cstdint>
#include <functional>

#include "core/cpu/float_mode.h"
#include "core/planner/plan.h"
#include "core/tensor/storage.h"
#include "core/threads/cancellation.h"
#include "doppio/op_context.h"

// Inferring, packing and running one step. Failures come out as Errors that name the operator.

namespace doppio {
class Observer;
class Scheduler;
struct RunOptions;
}  // namespace doppio

namespace doppio::internal {

struct CompileOptions;

// What the steps of one run share.
struct RunEnvironment {
  const NetSpec* header = nullptr;
  Scheduler* scheduler = nullptr;
  const RunOptions* guard = nullptr;  // Null if the run cannot be cancelled.
  Observer* observer = nullptr;
  const CompileOptions* compiling = nullptr;  // Set only while constants are packed.
  Workspace* workspace = nullptr;             // Null at load time, as are the next two.
  const Plan* plan = nullptr;
  Slot* slots = nullptr;
  uint64_t round = 1;       // Counts runs. A slot whose type changes records the round.
  uint64_t seed = 0;        // For operators without one of their own or from their net.
  uint64_t stream = 0;      // The workspace's, mixed with the count of its runs.
  bool in_request = false;  // For a LoneCall that repeats a step of a run.
};

// Puts the errors of an operator that a pass has changed in the terms of the user's net.
struct ErrorTranslator {
  std::function<void(const Call&)> rethrow;  // Throws, while the operator's exception is handled.
};

// The options may be null. The result refers to them.
Cancellation CancellationOf(const RunOptions* options);
// Throws Cancelled if the run should stop.
void CheckCancelled(const RunOptions* options);

inline cpu::Subnormals SubnormalsOf(const Step& step) {
  return (step.traits & kFlushesSubnormals) != 0 ? cpu::Subnormals::kFlush : cpu::Subnormals::kKeep;
}

// Whether an input's type changed in this round.
bool InputsChanged(const Call& call);
// Checks the inputs' types, and sets the outputs' if the operator can tell them.
void Infer(Call& call);
void Pack(Call& call);

// Gives a workspace in which the step runs a net the outer run's options and a random stream of its
// own. Returns the options that pass on the outer run's deadline and stop token.
RunOptions PrepareNestedRun(const Call& call, Workspace& nested);

// Grows a kArena slot's buffer to hold its type.
void Reserve(Slot& slot);
void BindAnew(Slot& slot);
// Gives the slot memory for its type, to be written.
inline void Bind(Slot& slot) {
  if (slot.home == Slot::Home::kArena && !slot.stale) {
    TensorBinder::Point(slot.own.mutable_tensor(), TensorBinder::Data(*slot.memory) + slot.offset);
  } else {
    BindAnew(slot);
  }
}

// Throws the exception being handled, as an Error that names the step and its inputs.
[[noreturn]] void RethrowFrom(const Call& call);
// The same, after emptying the workspace's blobs that the step has left half written.
[[noreturn]] void RethrowFromRun(const Call& call);
// Execute for a step that is not `plain`.
void ExecuteGeneral(Call& call);

// Runs the step, which has been inferred unless it is deferred. `mode` is this thread's.
inline void Execute(Call& call, cpu::FloatMode& mode) {
  const Step& step = *call.step;
  if (!step.plain) return ExecuteGeneral(call);
  mode.Use(SubnormalsOf(step));
  try {
    for (int i = 0; i < call.output_count; ++i) Bind(*call.outputs[i]);
    OpContext ctx(call);
    step.run(step.op, ctx);
  } catch (...) {
    RethrowFromRun(call);
  }
}

}  // namespace doppio::internal
