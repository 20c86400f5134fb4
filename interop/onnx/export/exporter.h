#pragma once

#include <string>
#include <vector>

#include "doppio/graph.h"

namespace doppio::onnx_export {

// Empty if the operator has an ONNX form, as far as can be told without its inputs' types.
std::string WhyNotOnnx(const Node& node);

// The same for a backend, which takes fewer operators than an exported model can have.
std::string WhyNotOffloaded(const Node& node);

// Throws with a list of all the operators that have no ONNX form.
void CheckOperators(const Graph& graph);

// How quantizers and quantized products round. Deep nets magnify a difference of one step.
enum class Rounding : uint8_t {
  kStandard,     // By QuantizeLinear, which lets runtimes use their integer kernels.
  kAsTheEngine,  // Bit for bit as the operator's engine does, even if that takes more steps.
};

struct Style {
  Rounding rounding = Rounding::kStandard;
  bool int8_weights = false;  // As in OnnxOptions.
};

struct Port {
  std::string name;
  TensorType type;                    // Of an output, only the dtype and the quantization.
  uint32_t free_axes = ~uint32_t{0};  // Of an input: bit i is set if dimension i is dynamic.
};

struct Exported {
  std::string model;
  // In the order asked for, under their names in the model, which differ where ONNX needs that.
  std::vector<Port> inputs, outputs;
};

// `inputs` must cover the graph's entry values, and `outputs` names blobs that it fetches.
Exported Export(const Graph& graph, std::vector<Port> inputs,
                const std::vector<std::string>& outputs, Style style = {});

}  // namespace doppio::onnx_export
