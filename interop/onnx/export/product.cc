#include "interop/onnx/export/product.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "doppio/backend.h"
#include "kernels/int8/product_kernels.h"

namespace doppio::onnx_export {
namespace {

// As in Caffe2, integers count in steps of X's scale times W's, whatever scale they carry, and
// floats are rounded to such steps.
Tensor QuantizedBias(const Tensor& given, const Operand& x, const Operand& w) {
  std::vector<float> steps;
  for (const float scale : w.quantization.scales()) steps.push_back(scale * x.quantization.scale());
  Tensor bias({DType::kInt32,
               {given.size()},
               steps.size() == 1
                   ? Quantization::PerTensor(steps[0], 0)
                   : Quantization::PerChannel(steps, std::vector<int32_t>(steps.size()), 0)});
  const std::span<int32_t> codes = bias.mutable_values<int32_t>();
  for (size_t i = 0; i < codes.size(); ++i) {
    const double code = given.dtype() == DType::kFloat
                            ? std::rint(double{given.values<float>()[i]} / steps[i % steps.size()])
                            : given.values<int32_t>()[i];
    DOPPIO_CHECK(code >= -0x1p31 && code < 0x1p31, "the bias does not fit 32 bits");
    codes[i] = static_cast<int32_t>(code);
  }
  return bias;
}

Operand RealWeights(const Translation& t, Operand w) {
  const Quantization given = w.quantization;
  const std::span<const int32_t> zero_points = given.zero_points();
  if (std::ranges::count(zero_points, zero_points[0]) == std::ssize(zero_points)) return t.Real(w);
  // ONNX Runtime would choose an integer kernel that then refuses a zero point for each channel. An
  // exact detour hides the pattern from it.
  std::vector<float> doubled;
  for (const float scale : given.scales()) doubled.push_back(2 * scale);
  w.quantization = Quantization::PerChannel(std::move(doubled),
                                            {zero_points.begin(), zero_points.end()}, given.axis());
  return t.out.Apply("Mul", {t.Real(w), t.out.Float(0.5F)});
}

// The factor from sums to steps of the output, if the operator applies it in fixed point.
std::optional<float> FixedPointScale(const Translation& t, const Operand& x) {
  const TensorType& w = ConstantInput(t.node, 1).type();
  if (w.dtype != DType::kUint8 || w.quantization.per_channel() ||
      (t.node.spec.engine.find("DNNLOWP") != std::string::npos &&
       t.node.type() != "Int8ConvTranspose")) {
    return std::nullopt;
  }
  const float scale =
      x.quantization.scale() * w.quantization.scale() / t.ResultQuantization().scale();
  if (scale < kernels::kFixedPointScales[0] || scale >= kernels::kFixedPointScales[1])
    return std::nullopt;
  return scale;
}

// The sums are floats, which are exact below 2^24. With scale = m / 2^s, the default engine rounds
// sum * m, and then that / 2^s away from 0. Together that moves the usual threshold by 2^-(s + 1)
// toward 0. Doubles hold each step exactly.
Operand InFixedPoint(const Translation& t, std::vector<Operand> inputs,
                     const Attributes& attributes, float scale) {
  for (Operand& input : inputs) {
    const auto zero_point = static_cast<float>(input.quantization.zero_point());
    input = t.Cast(input, DType::kFloat);
    if (zero_point != 0) input = t.out.Apply("Sub", {input, t.out.Float(zero_point)});
  }
  const auto number = [&](double value) {
    return t.out.Constant(Tensor::From<double>({value}, {}));
  };
  const Quantization to = t.ResultQuantization();
  const double lowest = t.EndsInRelu() ? to.zero_point() : 0,
               nudge = std::ldexp(1.0, std::ilogb(scale));
  Operand y = t.Cast(t.out.Apply(t.onnx_type, inputs, attributes), DType::kDouble);
  y = t.out.Apply("Mul", {y, number(scale)});
  double offset = to.zero_point() + 0.5;
  if (lowest == to.zero_point()) {
    offset += nudge;  // Negative sums saturate either way.
  } else {
    y = t.out.Apply("Add", {y, t.out.Apply("Clip", {y, number(-nudge), number(nudge)})});
  }
  y = t.out.Apply("Clip", {t.out.Apply("Add", {y, number(offset)}), number(lowest), number(255)});
  y = t.Cast(y, DType::kUint8);
  y.quantization = to;
  return y;
}

// Without VNNI, ONNX Runtime adds two products of a uint8 and an int8 in 16 bits. Its depthwise
// kernels do not, and 2 * 255 * 64 still fits.
bool CannotSaturate(const Translation& t, const Tensor& int8_weights) {
  if (t.onnx_type == std::string_view("Conv") && int8_weights.rank() > 2 &&
      Channels(int8_weights.shape(), t.Arg<Order>("order")) == 1 &&
      int8_weights.dim(0) == t.Arg<int64_t>("group") && int8_weights.dim(0) > 1) {
    return true;
  }
  return std::ranges::all_of(int8_weights.values<int8_t>(),
                             [](int8_t w) { return w >= -64 && w <= 64; });
}

}  // namespace

void CheckWeights(const Node& node) {
  for (size_t i = 1; IsInt8(node) && i < node.inputs.size(); ++i) ConstantInput(node, i);
}

Tensor QuantizedWeights(const Translation& t) {
  const Tensor& given = ConstantInput(t.node, 1);
  DOPPIO_CHECK(t.node.schema->InputPort(1).types.Contains(given.type()),
               "W must be quantized bytes but is ", given.type());
  Tensor shifted;
  ShiftCodes(given, shifted);
  const bool is_signed = given.dtype() == DType::kInt8;
  const bool wants_signed = t.style.int8_weights || CannotSaturate(t, is_signed ? given : shifted);
  return wants_signed == is_signed ? given : shifted;
}

Operand Product(const Translation& t, const Operand& x, const Operand& w,
                const Attributes& attributes) {
  std::vector<Operand> inputs = {x, w};
  if (t.input_count() > 2) {
    // A float result gets a float bias as it is.
    const bool is_real = !IsInt8(t.node) ||
                         (!t.GivesIntegers() && ConstantInput(t.node, 2).dtype() == DType::kFloat);
    inputs.push_back(is_real ? t.Input(2)
                             : t.out.Constant(QuantizedBias(ConstantInput(t.node, 2), x, w)));
  }
  if (t.GivesIntegers() && t.style.rounding == Rounding::kAsTheEngine) {
    if (const auto scale = FixedPointScale(t, x))
      return InFixedPoint(t, inputs, attributes, *scale);
  }
  for (size_t i = 0; i < inputs.size(); ++i)
    inputs[i] = i == 1 ? RealWeights(t, w) : t.Real(inputs[i]);
  return t.Result(t.out.Apply(t.onnx_type, inputs, attributes));
}

}  // namespace doppio::onnx_export
