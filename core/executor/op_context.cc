#include "doppio/op_context.h"

#include "core/base/mix.h"
#include "core/executor/call.h"
#include "core/executor/workspace_data.h"
#include "core/threads/scheduler.h"
#include "doppio/run_options.h"

namespace doppio {
namespace {

using internal::Call;
using internal::Slot;

uint64_t SeedOf(const Call& call) {
  if (call.step->seed) return *call.step->seed;
  const std::optional<uint32_t>& of_net = call.environment->header->random_seed;
  return of_net ? *of_net : call.environment->seed;
}

uint64_t StreamOf(const Call& call) {
  return Mix(call.environment->stream, static_cast<uint64_t>(call.step->origins.at(0).position));
}

}  // namespace

const Tensor& InferContext::InputValue(int i) const {
  DOPPIO_CHECK(std::cmp_less(i, call_.step->listed_inputs) &&
                   call_.step->schema->InputPort(static_cast<size_t>(i)).shape_reads &&
                   (i > 0 || (call_.step->traits & kReadsTypeOnly) == 0),
               "its declaration does not list input ", i, " in ShapeReads");
  return call_.inputs[i]->blob->tensor();
}

void InferContext::SetOutput(int i, const TensorType& type) const {
  if (i >= call_.output_count) return;
  Slot& output = *call_.outputs[i];
  if (output.type == type) return;
  Validate(type);
  output.type = type;
  output.stale = true;
  output.changed = call_.environment->round;
}

void InferContext::PlaceInput(int i, size_t offset, size_t row_bytes, size_t row_stride) const {
  const internal::Plan* const plan = call_.environment->plan;
  if (plan == nullptr) return;
  const internal::SlotPlan& planned = plan->slots[call_.step->inputs[i]];
  Slot& input = *call_.inputs[i];
  const TensorType& type = input.type;
  if (planned.place_in < 0 || type.bytes() == 0 || type.dtype == DType::kString) return;
  if (row_bytes != type.bytes() && row_bytes != row_stride) {
    const size_t element = SizeOf(type.dtype);
    if (!planned.may_stride || row_bytes != static_cast<size_t>(type.shape.back()) * element)
      return;
    input.row_stride = static_cast<int64_t>(row_stride / element);
  }
  Slot& target = *call_.outputs[0];
  input.memory = target.home == Slot::Home::kArena ? target.buffer : &target.blob->mutable_tensor();
  input.offset = offset;
  input.placed = true;
}

const TensorType& InferContext::PartInput(int part, int i) const {
  return call_.parts[part].inputs[i]->type;
}

const TensorType& InferContext::PartOutput(int part) const {
  return call_.parts[part].outputs[0]->type;
}

int WorkContext::threads() const { return call_.environment->scheduler->threads(); }

void WorkContext::CheckCancelled() const { internal::CheckCancelled(call_.environment->guard); }

void WorkContext::Spread(int64_t count, int64_t grain, RangeFunction body) const {
  const internal::RunEnvironment& environment = *call_.environment;
  environment.scheduler->ParallelFor(
      {count, grain, body, internal::CancellationOf(environment.guard)});
}

void OpContext::MakeOutput(int i, const TensorType& type) const {
  if (i < call_.output_count) TensorBinder::Reuse(call_.outputs[i]->blob->mutable_tensor(), type);
}

void OpContext::SetOutput(int i, const Blob& value) const {
  if (i >= call_.output_count) return;
  *call_.outputs[i]->blob = value.tensor().borrowed() ? Blob(value.tensor().Clone()) : value;
}

uint64_t OpContext::RandomKey() const {
  DOPPIO_CHECK((call_.step->traits & kRandom) != 0, "it draws random numbers without kRandom");
  return Mix(SeedOf(call_), StreamOf(call_));
}

RunOptions internal::PrepareNestedRun(const Call& call, Workspace& nested) {
  Workspace::Data& data = Workspace::Data::Of(nested);
  const uint64_t stream = StreamOf(call);
  if (data.options.stream != stream) {
    data.options = call.environment->workspace->options();
    data.options.seed = SeedOf(call);
    data.StartStream(stream);
  }
  const RunOptions* const guard = call.environment->guard;
  return guard != nullptr ? RunOptions{.deadline = guard->deadline, .stop = guard->stop}
                          : RunOptions();
}

void OpContext::RunNested(const Net& net, Workspace& nested) const {
  workspace();  // Throws at load time.
  net.Run(nested, internal::PrepareNestedRun(call_, nested));
}

Workspace& OpContext::workspace() const {
  DOPPIO_CHECK(call_.environment->workspace != nullptr,
               "it uses the workspace, but declares no effect that keeps it from being folded");
  return *call_.environment->workspace;
}

}  // namespace doppio
