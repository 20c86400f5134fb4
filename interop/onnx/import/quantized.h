#pragma once

#include "interop/onnx/import/translation.h"

// ONNX describes a quantized model as float operators between DequantizeLinear and QuantizeLinear,
// and its QLinear operators are defined as just that. So every rule emits float operators, and
// QuantizeLinear then looks back for an Int8 operator that gives its result from the integers.

namespace doppio::onnx_import {

// The shape of a constant. Quantized weights are not dequantized to find it.
Shape ShapeOfConstant(Builder& out, Operand* x);

// `real`, quantized to uint8 with one scale and zero point. Int8 operators compute it if they can.
Operand* QuantizeToUint8(Builder& out, Operand* real, const Quantization& to);

// An output's integers with the scale and the zero point that the model's annotation names, if they
// are one constant each. Otherwise the integers as they are.
Operand* Annotated(Builder& out, Operand* integers, Operand* scale, Operand* zero_point);

// Translates a MaxPool of int8 or uint8 as one of real numbers between quantizers.
void PoolIntegers(Translation& t);

}  // namespace doppio::onnx_import
