#include "core/executor/lone_call.h"

#include "core/graph/loader.h"
#include "core/threads/scheduler.h"

namespace doppio::internal {

LoneCall::LoneCall(const NetSpec& header, const Node& node, ThreadPool& pool)
    : node_(node), step_(node), slots_(node.inputs.size() + node.outputs.size()) {
  environment_.header = &header;
  environment_.scheduler = &Scheduler::Of(pool);
  const auto add = [&](const Value* value) -> Slot& {
    Slot& slot = *pointers_.emplace_back(&slots_[pointers_.size()]);
    slot.name = &value->name;
    return slot;
  };
  for (const Value* input : node.inputs) {
    Slot& slot = add(input);
    if (input->constant) {
      slot.home = Slot::Home::kConstant;
      slot.own = *input->constant;
      slot.type = slot.own.tensor().type();
    } else if (input->type) {
      slot.type = *input->type;
    }
  }
  for (const Value* output : node.outputs) add(output);
  call_.inputs = pointers_.data();
  call_.outputs = pointers_.data() + node.inputs.size();
  call_.input_count = static_cast<int>(node.inputs.size());
  call_.output_count = static_cast<int>(node.outputs.size());
  call_.step = &step_;
  call_.environment = &environment_;
}

Packed LoneCall::Pack(const CompileOptions& options) {
  environment_.compiling = &options;
  for (size_t i = 0; i < step_.listed_inputs; ++i) {
    input(i).used = !step_.schema->InputPort(i).packed || InferReadsValues(node_, i);
  }
  for (size_t i = 0; i < node_.outputs.size(); ++i) output(i).used = node_.outputs[i]->used();
  internal::Pack(call_);
  Packed packed{std::move(call_.own_packed), {}};
  for (size_t i = 0; i < node_.inputs.size(); ++i) packed.needed.push_back(input(i).used);
  return packed;
}

void LoneCall::Run() {
  Infer();
  Execute(call_, scope_.float_mode());
  scope_.float_mode().Use(cpu::Subnormals::kKeep);
}

}  // namespace doppio::internal
