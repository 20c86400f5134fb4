#include "interop/onnx/export/exporter.h"

#include <algorithm>
#include <initializer_list>
#include <map>

#include "interop/onnx/export/translation.h"

namespace doppio::onnx_export {
namespace {

const Rule* FindRule(std::initializer_list<std::span<const Rule>> tables, const Node& node) {
  for (const std::span<const Rule> rules : tables) {
    const auto found = std::ranges::find(rules, node.type(), &Rule::type);
    if (found != rules.end()) return &*found;
  }
  return nullptr;
}

const Rule* FindRuleForBackends(const Node& node) {
  return FindRule({ElementRules(), LayerRules(), ShapeRules()}, node);
}

const Rule* FindRule(const Node& node) {
  const Rule* rule = FindRuleForBackends(node);
  if (rule == nullptr) rule = LookupRule(node);
  if (rule != nullptr) return rule;
  return FindRule({DetectionRules(), FormulaRules(), IndexingRules(), RecurrentRules()}, node);
}

std::vector<onnx::Dimension> DimsOf(const Port& input, bool alone) {
  std::vector<onnx::Dimension> dims(input.type.rank());
  for (int axis = 0; axis < input.type.rank(); ++axis) {
    if ((input.free_axes >> axis & 1) == 0) dims[axis].size = input.type.shape[axis];
  }
  // One symbol would say that several inputs are equally long, as indices and their lengths are
  // not.
  if (!dims.empty()) dims[0].symbol = alone ? "batch" : input.name + "_batch";
  return dims;
}

[[noreturn]] void FailFor(const std::vector<std::string>& problems) {
  Fail(problems.size() == 1 ? "an operator has" : Text(problems.size(), " operators have"),
       " no ONNX form:\n  ", Join(problems, "\n  "));
}

// Goes on past a failure, with the operators that do not depend on it.
void Translate(const Graph& graph, Style style, Writer& writer,
               std::vector<std::optional<Operand>>& operands) {
  const auto is_there = [&](const Value* value) { return value->constant || operands[value->id]; };
  std::vector<std::string> problems;
  for (const Node* node : graph.Nodes()) {
    if (!std::ranges::all_of(node->inputs, is_there)) continue;
    const Rule& rule = *FindRule(*node);
    writer.SetStem(node->outputs[0]->name);
    try {
      rule.emit(Translation(writer, operands, *node, rule.onnx_type, style));
    } catch (const Error& error) {
      problems.push_back(Text(graph.Describe(*node), ": ", error.what()));
    }
  }
  if (!problems.empty()) FailFor(problems);
}

}  // namespace

std::string WhyNotOnnx(const Node& node) {
  const Rule* const rule = node.schema != nullptr ? FindRule(node) : nullptr;
  if (rule == nullptr) return "it has no ONNX form";
  for (size_t i = rule->outputs; i < node.outputs.size(); ++i) {
    if (node.outputs[i]->used()) {
      return Text("its output ", Quoted(node.outputs[i]->name), " has no ONNX form");
    }
  }
  try {
    if (rule->check != nullptr) rule->check(node);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

std::string WhyNotOffloaded(const Node& node) {
  const std::string why = WhyNotOnnx(node);
  if (!why.empty()) return why;
  // A backend's models serve all sizes, so they cannot know the rank that a computed shape gives.
  const bool rank_is_computed =
      node.type().ends_with("Reshape") && node.inputs.size() > 1 && !node.inputs[1]->constant;
  const bool offloads = FindRuleForBackends(node) != nullptr && !rank_is_computed;
  return offloads ? "" : "its ONNX form is for export only";
}

void CheckOperators(const Graph& graph) {
  std::vector<std::string> problems;
  for (const Node* node : graph.Nodes()) {
    const std::string why = WhyNotOnnx(*node);
    if (!why.empty()) problems.push_back(Text(graph.Describe(*node), ": ", why));
  }
  if (!problems.empty()) FailFor(problems);
}

Exported Export(const Graph& graph, std::vector<Port> inputs,
                const std::vector<std::string>& outputs, Style style) {
  CheckOperators(graph);
  Writer writer(graph.header().name);
  // These names are taken first, so that the values in between give way.
  std::map<std::string, Operand> fed;
  for (Port& input : inputs) {
    const TensorType& type = input.type;
    Operand& operand = fed[input.name];
    operand = {input.name = writer.TakeName(input.name), type.dtype, type.rank(),
               type.quantization};
  }
  Exported exported;
  for (const std::string& name : outputs) exported.outputs.push_back({writer.TakeName(name), {}});
  for (const Port& input : inputs) {
    writer.AddInput({input.name, input.type.dtype, input.type.rank(), input.type.quantization},
                    DimsOf(input, inputs.size() == 1));
  }

  const std::vector<Value*> values = graph.Values();
  std::vector<std::optional<Operand>> operands(values.size());
  std::map<std::string_view, const Value*> fetched;
  for (const Value* value : values) {
    for (const std::string& name : value->fetched_as) fetched[name] = value;
    if (!value->entry() || !value->used()) continue;
    DOPPIO_CHECK(fed.contains(value->name), "nothing supplies its input ", Quoted(value->name));
    operands[value->id] = fed[value->name];
  }
  Translate(graph, style, writer, operands);

  for (size_t i = 0; i < outputs.size(); ++i) {
    const Value& value = *fetched.at(outputs[i]);
    writer.SetStem(value.name);
    const Operand result = value.constant ? writer.Constant(value.constant->tensor())
                                          : Translation::InBlobLayout(writer, *operands[value.id]);
    writer.AddOutput(result, exported.outputs[i].name);
    exported.outputs[i].type = {result.dtype, {}, result.quantization};
  }
  exported.model = writer.Serialize();
  exported.inputs = std::move(inputs);
  return exported;
}

}  // namespace doppio::onnx_export
