#include "core/executor/call.h"

#include <algorithm>
#include <cstring>

#include "core/cpu/tuning.h"
#include "core/executor/peers.h"
#include "core/graph/loader.h"
#include "core/threads/thread_state.h"
#include "doppio/run_options.h"

namespace doppio::internal {
namespace {

using Home = Slot::Home;

std::span<Slot* const> Inputs(const Call& call) {
  return {call.inputs, static_cast<size_t>(call.input_count)};
}
std::span<Slot* const> Outputs(const Call& call) {
  return {call.outputs, static_cast<size_t>(call.output_count)};
}
std::span<Call> Parts(const Call& call) { return {call.parts, call.step->parts.size()}; }

void CheckInputType(const PortSchema& port, const Slot& input) {
  DOPPIO_CHECK(
      port.types.Contains(input.type), "its input ", port.name, " must be ", port.types, ", but ",
      Quoted(*input.name), " is ",
      input.type.dtype == DType::kUndefined && input.blob != nullptr && !input.blob->empty()
          ? input.blob->Describe()
          : ToString(input.type));
}

// Gives a value that was written into its reader's output its own buffer again.
void Unplace(Slot& slot) {
  slot.placed = false;
  slot.stale = true;
  slot.memory = slot.buffer;
  slot.offset = 0;
  slot.row_stride = 0;
}

// Packs inputs that are not constant, unless they are provably what they were last time.
void PackIfChanged(Call& call) {
  auto& versions = call.packed_versions.GetOrCreate<std::vector<Tensor::Version>>();
  const auto for_packed_inputs = [&](const auto& action) {
    for (size_t i = 0; i < call.step->listed_inputs; ++i) {
      if (call.step->schema->InputPort(i).packed) action(i, *call.inputs[i]);
    }
  };
  bool same = !versions.empty();
  for_packed_inputs([&](size_t i, const Slot& input) {
    same = same && input.changed != call.environment->round &&
           versions[i].SameAs(input.blob->tensor().version());
  });
  if (same) return;
  versions.clear();
  Pack(call);
  versions.resize(call.step->listed_inputs);
  for_packed_inputs(
      [&](size_t i, const Slot& input) { versions[i] = input.blob->tensor().version(); });
}

bool NoStepWritesInput(const Call& call) {
  const Home home = call.inputs[0]->home;
  if (home != Home::kEntry) return home == Home::kConstant;
  const Plan* const plan = call.environment->plan;
  return plan == nullptr || !plan->slots[call.step->inputs[0]].replaced;
}

// Makes output 0 show the bytes of input 0, which are copied only if the output must own them.
void ProvideView(Call& call) {
  const Slot& input = *call.inputs[0];
  Slot& output = *call.outputs[0];
  const Tensor& source = input.blob->tensor();
  if (!source.defined()) {
    *output.blob = *input.blob;
    output.stale = true;
  } else if (output.home == Home::kView) {
    if (std::exchange(output.stale, false)) {
      TensorBinder::Retype(output.own.mutable_tensor(), output.type);
    }
    TensorBinder::Point(output.own.mutable_tensor(), TensorBinder::Data(source));
  } else if (input.blob == output.blob) {
    output.blob->mutable_tensor().Reinterpret(output.type);
  } else if (source.dtype() == DType::kString || (!source.borrowed() && NoStepWritesInput(call))) {
    // Share the input's memory. If a step wrote it, sharing would make that allocate on every run.
    (output.blob->mutable_tensor() = source.Owned()).Reinterpret(output.type);
  } else if (!input.placed) {
    Bind(output);
    OpContext ctx(call);
    const std::span<std::byte> to = ctx.OutputBytes(0);
    ctx.ParallelFor(std::ssize(to), cpu::ThisTuning().grain_copy_bytes / 2, [&](Range part) {
      std::memcpy(part.Of(to).data(), part.Of(source.bytes()).data(), part.Of(to).size());
    });
  }
}

// Records the types of the outputs that the operator has allocated itself.
void RecordMadeOutputs(Call& call) {
  for (Slot* output : Outputs(call)) {
    const TensorType& type = output->blob->tensor().type();
    if (type == output->type) continue;
    DOPPIO_CHECK(call.step->schema->infer == nullptr, "it made ", Quoted(*output->name), " as ",
                 type, " after inferring ", output->type);
    output->type = type;
    output->changed = call.environment->round;
  }
}

void Run(Call& call) {
  const Step& step = *call.step;
  if (call.declined) {
    for (Call& part : Parts(call)) Run(part);
    return;
  }
  if (step.schema->pack != nullptr && step.packed.get() == nullptr) PackIfChanged(call);
  CurrentThread()->float_mode->Use(SubnormalsOf(step));
  try {
    const bool view = (step.traits & kView) != 0;
    if (!step.makes_outputs) {
      for (Slot* output : Outputs(call).subspan(view ? 1 : 0)) Bind(*output);
    }
    if (step.run != nullptr) {
      OpContext ctx(call);
      step.run(step.op, ctx);
    }
    if (view) ProvideView(call);
    if (step.makes_outputs) RecordMadeOutputs(call);
  } catch (...) {
    RethrowFromRun(call);
  }
}

// Keeps a blob's old value readable while the step writes the new one. Unless the operator can work
// in place, this is double buffering: the blob swaps with the entry's slot, which holds the memory
// of the value before last.
void SetAside(const Call& call, const Step::Overwrite& overwrite) {
  Slot& entry = call.environment->slots[overwrite.entry];
  const TensorType& type = call.outputs[overwrite.output]->type;
  if (overwrite.may_share) {
    if ((call.step->traits & kView) != 0) return;
    const Tensor& old = entry.blob->tensor();
    if (old.exclusive() && old.type() == type && type.dtype != DType::kString) return;
  }
  std::swap(entry.own, *entry.blob);
  entry.blob = &entry.own;
}

// Undoes SetAside. After a failure, the blob gets its old value again.
void PutBack(const Call& call, bool failed) {
  for (const Step::Overwrite& overwrite : call.step->overwrites) {
    Slot& entry = call.environment->slots[overwrite.entry];
    if (entry.blob != &entry.own) continue;
    entry.blob = call.outputs[overwrite.output]->blob;
    if (failed) std::swap(entry.own, *entry.blob);
    if (!entry.own.tensor().exclusive()) entry.own = Blob();
  }
}

// Whose fault it is that one of an operator's checks failed: the request's, if it can have had any
// influence on the operator's inputs.
ErrorKind KindOfFailedCheck(const Call& call) {
  if ((call.step->traits & kHasPeers) != 0) return ErrorKind::kOther;
  const Plan* const plan = call.environment->plan;
  const bool fed = (plan != nullptr ? !plan->entries.empty() : call.environment->in_request) &&
                   std::ranges::any_of(Inputs(call), [](const Slot* input) {
                     return input->home != Home::kConstant;
                   });
  return fed ? ErrorKind::kInvalidInput : ErrorKind::kInvalidModel;
}

}  // namespace

Cancellation CancellationOf(const RunOptions* options) {
  if (options == nullptr) return {};
  return {options->deadline.value_or(Cancellation::Clock::time_point::max()),
          options->stop.stop_possible() ? &options->stop : nullptr};
}

void CheckCancelled(const RunOptions* options) {
  if (options != nullptr) CancellationOf(options).Check(Cancellation::Clock::now());
}

bool InputsChanged(const Call& call) {
  return std::ranges::any_of(
      Inputs(call), [&](const Slot* input) { return input->changed == call.environment->round; });
}

void Infer(Call& call) {
  const Step& step = *call.step;
  CurrentThread()->float_mode->Use(cpu::Subnormals::kKeep);
  call.flops = 0;
  call.bytes = -1;
  call.declined = false;
  for (Call& part : Parts(call)) {
    Infer(part);
    call.flops += part.flops;
  }
  try {
    for (size_t i = 0; i < step.listed_inputs; ++i) {
      CheckInputType(step.schema->InputPort(i), *call.inputs[i]);
    }
    const bool view = (step.traits & kView) != 0;
    if (view || (step.traits & kGathersInputs) != 0) {
      for (Slot* input : Inputs(call)) {
        if (input->placed) Unplace(*input);
      }
    }
    InferContext ctx(call);
    if (step.schema->infer != nullptr) step.schema->infer(step.op, ctx);
    if (view) {
      const size_t bytes = ctx.InputType(0).bytes();
      DOPPIO_CHECK(ctx.OutputType(0).bytes() == bytes, ctx.InputType(0), " cannot be viewed as ",
                   ctx.OutputType(0));
      ctx.PlaceInput(0, 0, bytes, bytes);
      if (call.bytes < 0) call.bytes = 0;
    }
  } catch (...) {
    RethrowFrom(call);
  }
  if (call.bytes >= 0) return;
  size_t bytes = 0;
  for (const Slot* input : Inputs(call)) bytes += input->type.bytes();
  for (const Slot* output : Outputs(call)) bytes += output->type.bytes();
  call.bytes = static_cast<double>(bytes);
}

void Pack(Call& call) {
  CurrentThread()->float_mode->Use(SubnormalsOf(*call.step));
  try {
    for (size_t i = 0; i < call.step->listed_inputs; ++i) {
      const PortSchema& port = call.step->schema->InputPort(i);
      if (port.packed) CheckInputType(port, *call.inputs[i]);
    }
    PackContext ctx(call);
    call.step->schema->pack(call.step->op, ctx);
    call.packed = call.own_packed.get();
  } catch (...) {
    RethrowFrom(call);
  }
}

void Reserve(Slot& slot) {
  const auto bytes = static_cast<int64_t>(slot.type.bytes());
  if (!slot.buffer->defined() || slot.buffer->size() < bytes) {
    slot.buffer->Reset({DType::kUint8, {bytes}});
  }
}

void BindAnew(Slot& slot) {
  if (slot.home != Home::kArena || slot.type.dtype == DType::kString) {
    return TensorBinder::Reuse(slot.blob->mutable_tensor(), slot.type);
  }
  if (!slot.placed) Reserve(slot);
  TensorBinder::Retype(slot.own.mutable_tensor(), slot.type);
  slot.stale = false;
  Bind(slot);
}

void RethrowFrom(const Call& call) {
  std::string cause, client_cause;
  ErrorKind kind = ErrorKind::kOther;
  try {
    throw;
  } catch (const Cancelled&) {
    throw;
  } catch (const std::bad_alloc&) {
    cause = "out of memory";
    kind = ErrorKind::kOutOfResources;
  } catch (const InvalidInput& error) {
    cause = error.what();
    client_cause = error.client_message();
    kind = error.kind();
  } catch (const Error& error) {
    cause = client_cause = error.what();
    kind = error.kind() != ErrorKind::kOther ? error.kind() : KindOfFailedCheck(call);
  } catch (const std::exception& error) {
    cause = error.what();
  }
  const std::vector<Origin>& origins = call.step->origins;
  if (!origins.empty() && origins[0].translator) origins[0].translator->rethrow(call);
  constexpr size_t kMostShown = 6;
  std::vector<std::string> inputs;
  for (const Slot* input : Inputs(call).first(std::min(Inputs(call).size(), kMostShown))) {
    if (input->type.dtype == DType::kUndefined) continue;
    inputs.push_back(Text(Quoted(*input->name), " ", input->type));
  }
  if (Inputs(call).size() > kMostShown) inputs.emplace_back("...");
  const std::string list = inputs.empty() ? "" : "\n  inputs: " + Join(inputs);
  const std::string message =
      Text(Describe(*call.environment->header, call.step->origins), ": ", cause, list);
  if (kind != ErrorKind::kInvalidInput) FailAs(kind, message);
  throw InvalidInput(message, Text(DescribeToClient(call.step->origins), ": ", client_cause, list));
}

void RethrowFromRun(const Call& call) {
  for (Slot* output : Outputs(call)) {
    const bool in_place = std::ranges::count(Inputs(call), output->blob, &Slot::blob) > 0;
    if (output->home == Home::kResult && !call.step->makes_outputs && !in_place) {
      *output->blob = Blob();
    }
  }
  RethrowFrom(call);
}

void ExecuteGeneral(Call& call) {
  const Step& step = *call.step;
  if (step.deferred && (step.reads_values || InputsChanged(call))) Infer(call);
  if (step.overwrites.empty()) return Run(call);
  for (const Step::Overwrite& overwrite : step.overwrites) SetAside(call, overwrite);
  try {
    Run(call);
  } catch (...) {
    PutBack(call, true);
    throw;
  }
  PutBack(call, false);
}

}  // namespace doppio::internal
