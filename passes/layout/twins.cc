#include "passes/layout/twins.h"

namespace doppio {

// Messages give an operator's inputs by name and shape, so the name says how to read the shape.
Value* Twins::AddTwin(const Value& value) { return graph_.AddValue(value.name + " (as NHWC)"); }

Value* Twins::Of(Value* value, Node* reader) {
  Value*& twin = twins_[value];
  if (twin != nullptr) return twin;
  if (value->producer != nullptr && value->producer->type() == "NHWC2NCHW" &&
      value->producer->control_inputs.empty()) {
    return twin = value->producer->inputs[0];
  }
  twin = AddTwin(*value);
  graph_.Insert(reader, *reader, {.type = "NCHW2NHWC"}, {value}, {twin});
  return twin;
}

void Twins::MoveOutput(Node* node, size_t i) {
  Value* const value = node->outputs[i];
  Value* const twin = twins_[value] = AddTwin(*value);
  graph_.SetOutput(node, i, twin);
  graph_.Insert(node->next, *node, {.type = "NHWC2NCHW"}, {twin}, {value});
}

}  // namespace doppio
