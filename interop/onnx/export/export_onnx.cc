#include <algorithm>
#include <set>

#include "doppio/onnx.h"
#include "doppio/rewrite.h"
#include "interop/onnx/export/exporter.h"

namespace doppio {
namespace {

using onnx_export::Port;

// Operators that Doppio lacks are left for the exporter to list with the others.
Graph LoadGraph(Model model, const OnnxOptions& options, const std::vector<std::string>& outputs) {
  for (const auto& [name, type] : options.input_types) model.weights.erase(name);
  std::vector<Problem> problems;
  Graph graph(std::move(model.net), {outputs, std::move(model.weights), &problems});
  for (const Problem& problem : problems) {
    DOPPIO_CHECK(problem.kind != Problem::Kind::kError, problem.message);
  }
  RemoveDeadNodes(graph);
  FoldConstants(graph, *ThreadPool::Default(),
                [](const Node& node) { return onnx_export::WhyNotOnnx(node).empty(); });
  return graph;
}

}  // namespace

std::string ExportOnnx(Model model, const OnnxOptions& options) {
  std::vector<std::string> outputs =
      options.outputs.empty() ? DefaultOutputs(model.net) : options.outputs;
  std::set<std::string> seen;
  std::erase_if(outputs, [&](const std::string& name) { return !seen.insert(name).second; });
  DOPPIO_CHECK(!outputs.empty(), "the net has no outputs");
  Graph graph = LoadGraph(std::move(model), options, outputs);
  onnx_export::CheckOperators(graph);

  std::vector<Port> inputs;
  std::vector<std::string> untyped;
  for (Value* value : graph.Values()) {
    if (!value->entry() || !value->used()) continue;
    if (const auto given = options.input_types.find(value->name);
        given != options.input_types.end()) {
      value->type = given->second;
    } else {
      untyped.push_back(Quoted(value->name));
    }
    inputs.push_back({value->name, value->type.value_or(TensorType()), value->type.has_value()});
  }
  InferTypes(graph);  // ONNX would take some shapes that Caffe2 refuses.
  if (untyped.empty()) return Export(graph, inputs, outputs).model;

  std::string failure;
  for (const Shape& shape : {Shape{1, 1}, Shape{1, 1, 1, 1}}) {
    for (Port& input : inputs) {
      if (!input.fixed_dims) input.type = {DType::kFloat, shape};
    }
    try {
      return Export(graph, inputs, outputs).model;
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
