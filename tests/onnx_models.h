#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/io/onnx_model.h"
#include "doppio/predictor.h"
#include "interop/onnx/messages.h"

// Small ONNX models, for the tests and the fuzzer.

namespace doppio {

// All dimensions are free.
inline onnx::ValueInfo Declared(std::string name, DType dtype, size_t rank) {
  return {std::move(name), onnx::ToElementType(dtype), std::vector<onnx::Dimension>(rank)};
}

// The graph's outputs are those of its last node.
inline onnx::GraphMessage GraphOf(std::vector<onnx::NodeMessage> nodes, const TensorMap& inputs,
                                  const TensorMap& weights = {}) {
  onnx::GraphMessage graph{.name = "graph", .nodes = std::move(nodes)};
  for (const auto& [name, tensor] : inputs) {
    graph.inputs.push_back(Declared(name, tensor.dtype(), tensor.shape().dims().size()));
  }
  for (const auto& [name, tensor] : weights) graph.initializers.push_back({name, tensor});
  for (const std::string& name : graph.nodes.back().outputs) {
    if (!name.empty()) graph.outputs.push_back({name});
  }
  return graph;
}

inline onnx::Attribute GraphAttribute(const char* name, onnx::GraphMessage graph) {
  onnx::Attribute attribute;
  attribute.name = name;
  attribute.graph = std::make_shared<onnx::GraphMessage>(std::move(graph));
  return attribute;
}

inline Model Imported(std::string_view bytes) {
  ModelFile file = io::ParseOnnxModel(io::Input(bytes), "");
  return {std::move(file.net), std::move(file.weights), std::move(file.declared)};
}

inline Model Imported(const onnx::GraphMessage& graph, int64_t opset = 21) {
  return Imported(onnx::WriteModelMessage({opset, graph}));
}

}  // namespace doppio
