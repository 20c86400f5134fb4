#pragma once

#include "interop/onnx/export/translation.h"

// What convolutions and fully connected layers share. Their inputs are X, W and perhaps a bias.

namespace doppio::onnx_export {

// Throws unless a quantized operator's weights and bias are constant.
void CheckWeights(const Node& node);

// A quantized operator's weights. They are int8, on which runtimes are fastest, if the style asks
// for that or no kernel can saturate on them, and otherwise uint8.
Tensor QuantizedWeights(const Translation& t);

// The operator's result, bias, Relu and quantization included, from the rule's ONNX operator.
Operand Product(const Translation& t, const Operand& x, const Operand& w,
                const Attributes& attributes);

}  // namespace doppio::onnx_export
