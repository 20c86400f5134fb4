#include "core/executor/lone_call.h"

#include "core/threads/scheduler.h"

namespace doppio::internal {

LoneCall::LoneCall(const NetSpec& header, const Node& node, ThreadPool& pool)
    : step_(node), slots_(node.inputs.size() + node.outputs.size()) {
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

Box LoneCall::Pack() {
  internal::Pack(call_);
  return std::move(call_.own_packed);
}

void LoneCall::Run() {
  Infer();
  Execute(call_, scope_.float_mode());
  scope_.float_mode().Use(cpu::Subnormals::kKeep);
}

}  // namespace doppio::internal
