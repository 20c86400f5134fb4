#include <algorithm>

#include "core/graph/loader.h"
#include "core/planner/plan.h"

namespace doppio::internal {
namespace {

// Calls `visit` with each value that inferring the node reads.
template <class F>
void ForEachShapeRead(const Node& node, const F& visit) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (InferReadsValues(node, i)) visit(*node.inputs[i]);
  }
  for (const Node* part : node.parts) ForEachShapeRead(*part, visit);
}

// What can be known of a value from the types of the net's inputs alone.
enum class Known : uint8_t { kNothing, kType, kValue };

Known KnownOfOutputs(const Node& node, const std::vector<Known>& known) {
  bool typed = node.schema->infer != nullptr || !node.parts.empty();
  bool valued = (node.traits & kImpureTraits) == 0 && node.control_inputs.empty();
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    typed &= known[node.inputs[i]->id] != Known::kNothing;
    valued &= known[node.inputs[i]->id] == Known::kValue || ReadsTypeOnly(node, i);
  }
  ForEachShapeRead(node, [&](const Value& value) { typed &= known[value.id] == Known::kValue; });
  return !typed ? Known::kNothing : valued ? Known::kValue : Known::kType;
}

}  // namespace

std::vector<Timing> ChooseTimings(const Graph& graph) {
  const std::vector<Node*> nodes = graph.Nodes();
  std::vector<Known> known;
  // By value: whether inference reads it, and whether a run does.
  std::vector<bool> shapes, live;
  for (const Value* value : graph.Values()) {
    known.push_back(value->constant ? Known::kValue : Known::kType);
    shapes.push_back(false);
    live.push_back(value->fetched());
  }
  for (const Node* node : nodes) {
    const Known outputs = KnownOfOutputs(*node, known);
    for (const Value* output : node->outputs) known[output->id] = outputs;
  }

  std::vector<Timing> timings(graph.node_id_limit(), Timing::kEveryRun);
  for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
    const Node& node = **next;
    const auto any_output = [&](const std::vector<bool>& set) {
      return std::ranges::any_of(node.outputs, [&](const Value* value) { return set[value->id]; });
    };
    const Known outputs = node.outputs.empty() ? Known::kNothing : known[node.outputs[0]->id];
    ForEachShapeRead(node, [&](const Value& value) { shapes[value.id] = live[value.id] = true; });
    if (outputs == Known::kValue && any_output(shapes)) {
      timings[node.id] = Timing::kWithShapes;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (!ReadsTypeOnly(node, i)) shapes[node.inputs[i]->id] = true;
      }
    } else if (outputs != Known::kNothing && (node.traits & kImpureTraits) == 0 &&
               !any_output(live) && std::ranges::any_of(node.outputs, &Value::used)) {
      timings[node.id] = Timing::kTypesOnly;
    } else {
      for (const Value* input : node.inputs) live[input->id] = true;
      for (const Value* input : node.control_inputs) live[input->id] = true;
    }
  }
  return timings;
}

}  // namespace doppio::internal
