#include <algorithm>
#include <optional>
#include <set>

#include "core/cpu/float_mode.h"
#include "doppio/onnx.h"
#include "doppio/rewrite.h"
#include "interop/onnx/export/exporter.h"
#include "passes/sequence/recurrent.h"

namespace doppio {
namespace {

using onnx_export::Port;

constexpr uint32_t kFirstAxis = 1, kAllAxes = ~uint32_t{0};
// Stands for a free dimension while types are inferred. Most strides and heads divide it.
constexpr int64_t kExampleSize = 64;

// Operators that Doppio lacks are left for the exporter to list with the others.
Graph LoadGraph(Model model, const OnnxOptions& options, const std::vector<std::string>& outputs) {
  for (const auto& [name, type] : options.input_types) model.weights.erase(name);
  std::vector<Problem> problems;
  Graph graph(std::move(model.net), {outputs, std::move(model.weights), &problems});
  for (const Problem& problem : problems) {
    DOPPIO_CHECK(problem.kind != Problem::Kind::kError, problem.message);
  }
  RemoveDeadNodes(graph);
  const auto has_form = [](const Node& node) { return onnx_export::WhyNotOnnx(node).empty(); };
  FoldConstants(graph, *ThreadPool::Default(), has_form);
  FuseRecurrentCells(graph);
  RemoveDeadNodes(graph);
  return graph;
}

// What the model's files state about an input, if that is its dtype and its rank.
std::optional<Port> StatedInput(const Signature& declared, const std::string& name) {
  const auto spec = std::ranges::find(declared.inputs, name, &TensorSpec::name);
  if (spec == declared.inputs.end() || spec->dtype == DType::kUndefined || !spec->shape)
    return std::nullopt;
  Port port{name, {spec->dtype, *spec->shape}, 0};
  for (int axis = 0; axis < port.type.rank(); ++axis) {
    if (port.type.shape[axis] != kFreeDim) continue;
    port.free_axes |= 1U << axis;
    port.type.shape[axis] = kExampleSize;
  }
  return port;
}

}  // namespace

std::string ExportOnnx(Model model, const OnnxOptions& options) {
  const cpu::FloatMode float_mode;
  std::vector<std::string> outputs =
      options.outputs.empty() ? DefaultOutputs(model.net) : options.outputs;
  std::set<std::string> seen;
  std::erase_if(outputs, [&](const std::string& name) { return !seen.insert(name).second; });
  DOPPIO_CHECK(!outputs.empty(), "the net has no outputs");
  const bool selects_boxes = std::ranges::any_of(model.net.ops, [](const OpSpec& op) {
    return op.type.starts_with("GenerateProposals") || op.type == "BoxWithNMSLimit";
  });
  const onnx_export::Style style{options.exact_rounding.value_or(selects_boxes)
                                     ? onnx_export::Rounding::kAsTheEngine
                                     : onnx_export::Rounding::kStandard,
                                 options.int8_weights};
  const Signature declared = std::move(model.declared);
  Graph graph = LoadGraph(std::move(model), options, outputs);
  onnx_export::CheckOperators(graph);

  std::vector<Port> inputs;
  std::vector<std::string> untyped;
  for (Value* value : graph.Values()) {
    if (!value->entry() || !value->used()) continue;
    if (const auto given = options.input_types.find(value->name);
        given != options.input_types.end()) {
      value->type = given->second;
    } else if (const std::optional<Port> stated = StatedInput(declared, value->name)) {
      value->type = stated->type;
      inputs.push_back(*stated);
      continue;
    } else {
      untyped.push_back(Quoted(value->name));
    }
    inputs.push_back(
        {value->name, value->type.value_or(TensorType()), value->type ? kFirstAxis : kAllAxes});
  }
  // ONNX would take some shapes that Caffe2 refuses. Example sizes need not suit the net.
  std::vector<Problem> ignored;
  InferTypes(graph, options.input_types.empty() ? &ignored : nullptr);
  if (untyped.empty()) return Export(graph, inputs, outputs, style).model;

  std::string failure;
  for (const Shape& shape : {Shape{1, 1}, Shape{1, 1, 1, 1}}) {
    for (Port& input : inputs) {
      if (std::ranges::count(untyped, Quoted(input.name)) > 0) input.type = {DType::kFloat, shape};
    }
    try {
      return Export(graph, inputs, outputs, style).model;
    } catch (const Error& error) {
      failure = error.what();
    }
  }
  constexpr size_t kMostShown = 8;
  if (untyped.size() > kMostShown) untyped.assign({untyped[0], "and others"});
  Fail(failure, "\nNo type is given for ", Join(untyped),
       ", and float of rank 2 or 4 does not fit; give the inputs' types and shapes");
}

}  // namespace doppio
