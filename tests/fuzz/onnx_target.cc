// Feeds bytes to the ONNX reader and importer, and runs the net that they make.

#include "doppio/detail/random_tensor.h"
#include "tests/fuzz/targets.h"
#include "tests/onnx_models.h"

namespace doppio::fuzz {

bool RunOnnxModel(std::string_view bytes) {
  return Accepts([&] {
    Model model = Imported(bytes);
    TensorMap inputs;
    for (const TensorSpec& spec : model.declared.inputs) {
      Shape shape = spec.shape.value_or(Shape());
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if (shape[axis] == kFreeDim) shape[axis] = 4;
      }
      inputs[spec.name] = RandomTensor({spec.dtype, shape}, 0, 1);
    }
    Predictor(std::move(model)).Run(inputs);
  });
}

std::vector<std::string> OnnxSeeds() {
  const auto floats = [](const Shape& shape) {
    return RandomTensor({DType::kFloat, shape}, 0.5, 1);
  };
  const auto ints = [](const std::vector<int64_t>& values) {
    return Tensor::From<int64_t>(values, {std::ssize(values)});
  };
  const Argument axis = Argument::Int("axis", 1), kernel = Argument::Ints("kernel_shape", {2, 2});
  const Argument strides = Argument::Ints("strides", {2, 1});
  const TensorMap weights = {{"w", floats({4, 4, 2, 2})},
                             {"b", floats({4})},
                             {"s", floats({})},
                             {"r", floats({1, 4, 4})},
                             {"i", ints({1})},
                             {"j", ints({-1})},
                             {"n", ints({4, 0, 2, 2})},
                             {"p", ints({0, 0, 1, 2, 0, 0, 1, -1})},
                             {"c", Tensor::From<int8_t>(std::vector<int8_t>(16, 3), {4, 4, 1, 1})}};
  const onnx::GraphMessage branch = GraphOf({{"Add", {"x", "b"}, {"t"}}}, {});
  const std::vector<std::vector<onnx::NodeMessage>> graphs = {
      {{"Conv", {"x", "w", "b"}, {"a"}, {kernel, Argument::String("auto_pad", "SAME_LOWER")}},
       {"BatchNormalization", {"a", "b", "b", "b", "b"}, {"d"}},
       {"ConvTranspose", {"d", "w"}, {"e"}, {strides, Argument::Ints("dilations", {1, 2})}},
       {"MaxPool", {"e"}, {"y", "z"}, {kernel, strides, Argument::Int("ceil_mode", 1)}}},
      {{"Shape", {"x"}, {"a"}},
       {"Slice", {"x", "j", "i", "j", "j"}, {"d"}},
       {"Pad", {"x", "p", "s"}, {"e"}},
       {"Gather", {"e", "j"}, {"f"}, {axis}},
       {"Concat", {"f", "f"}, {"g"}, {axis}},
       {"Reshape", {"x", "a"}, {"h"}},
       {"Resize",
        {"g", "", "b"},
        {"k"},
        {Argument::String("mode", "cubic"), Argument::Int("antialias", 1)}},
       {"Split", {"k"}, {"y", "z"}, {Argument::Int("num_outputs", 2)}}},
      {{"ReduceMax", {"x", "i"}, {"a"}, {Argument::Int("keepdims", 0)}},
       {"RNN", {"a", "r", "r"}, {"d"}},
       {"LayerNormalization", {"d", "b"}, {"e"}},
       {"MatMul", {"e", "r"}, {"f"}},
       {"LogSoftmax", {"f"}, {"g"}, {axis}},
       {"TopK", {"g", "i"}, {"h", "k"}, {Argument::Int("largest", 0)}},
       {"ScatterND", {"g", "i", "r"}, {"l"}},
       {"ScatterElements", {"g", "k", "h"}, {"y"}, {Argument::Int("axis", -1)}}},
      {{"QuantizeLinear", {"x", "s"}, {"a"}},
       {"DequantizeLinear", {"a", "s"}, {"d"}},
       {"DequantizeLinear", {"c", "b"}, {"e"}, {Argument::Int("axis", 0)}},
       {"Conv", {"d", "e"}, {"f"}},
       {"Relu", {"f"}, {"g"}},
       {"QuantizeLinear", {"g", "s"}, {"h"}},
       {"MaxPool", {"h"}, {"y"}, {kernel}}},
      {{"Size", {"x"}, {"a"}},
       {"Greater", {"a", "i"}, {"d"}},
       {"If",
        {"d"},
        {"y"},
        {GraphAttribute("then_branch", branch), GraphAttribute("else_branch", branch)}}}};
  std::vector<std::string> seeds;
  for (const std::vector<onnx::NodeMessage>& nodes : graphs) {
    seeds.push_back(
        onnx::WriteModelMessage({21, GraphOf(nodes, {{"x", floats({4, 4, 4, 4})}}, weights)}));
  }
  return seeds;
}

}  // namespace doppio::fuzz
