#include "passes/layout/as_given.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/executor/lone_call.h"
#include "doppio/thread_pool.h"

namespace doppio {
namespace {

// An operator and its inputs, as they were before the layout pass.
struct AsGiven {
  struct Input {
    Value value;  // Its name and, if it is a constant, its type.
    bool transposed = false;
  };

  // Infers the operator on the types that it would have got, which fails as the net would have
  // without the pass. If that succeeds, the cause was in the values, and is passed on.
  [[noreturn]] void Rethrow(const internal::Call& failed) const {
    Node node;
    node.schema = schema;
    node.op = schema->copy(op.get());
    node.origins = failed.step->origins;
    node.origins[0].translator = nullptr;
    std::vector<Value> values(inputs.size() + static_cast<size_t>(failed.output_count));
    for (size_t i = 0; i < values.size(); ++i) {
      (i < inputs.size() ? node.inputs : node.outputs).push_back(&values[i]);
      if (i >= inputs.size()) continue;
      const internal::Slot& slot = *failed.inputs[i];
      Value& value = values[i] = inputs[i].value;
      if (schema->InputPort(i).shape_reads) value.constant = *slot.blob;
      if (value.type) continue;
      Shape& shape = value.type.emplace(slot.type).shape;
      // An operator that has taken over the transposition reads the value as given again.
      if (!inputs[i].transposed || *slot.name == value.name || shape.rank() < 3) continue;
      std::rotate(&shape[0] + 1, &shape[0] + shape.rank() - 1, &shape[0] + shape.rank());
    }
    ThreadPool no_workers(1);
    internal::LoneCall call(*failed.environment->header, node, no_workers);
    if (failed.environment->plan != nullptr) call.BlameRequest();
    call.Infer();
    call.Rethrow();
  }

  const Schema* schema = nullptr;
  internal::Box op;
  std::vector<Input> inputs;
};

}  // namespace

void ReportErrorsAsGiven(Node& node, const std::vector<size_t>& transposed) {
  if (node.origins.empty()) return;
  auto given = std::make_shared<AsGiven>();
  given->schema = node.schema;
  given->op = node.schema->copy(node.op.get());
  for (const Value* input : node.inputs) {
    Value& value = given->inputs.emplace_back().value;
    value.name = input->name;
    if (input->tensor() != nullptr) value.type = input->tensor()->type();
  }
  for (const size_t i : transposed) given->inputs[i].transposed = true;
  node.origins[0].translator = std::make_shared<internal::ErrorTranslator>(
      internal::ErrorTranslator{[given](const internal::Call& call) { given->Rethrow(call); }});
}

}  // namespace doppio
