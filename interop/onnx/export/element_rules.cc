// Operators that work element by element, quantizers included, and reductions.

#include <algorithm>
#include <cmath>
#include <limits>

#include "interop/onnx/export/translation.h"
#include "kernels/common/quantize_value.h"

namespace doppio::onnx_export {
namespace {

// ONNX's operator takes the same float arguments.
void Unary(const Translation& t) {
  Attributes attributes;
  for (const ArgSchema& arg : t.node.schema->args) {
    if (arg.codec != CodecFor<float>()) continue;
    attributes.push_back(t.Copied(std::string(arg.name).c_str()));
    if (t.node.type() == "Selu" && arg.name == "scale") attributes.back().name = "gamma";
  }
  t.SetOutput(0, t.Result(t.out.Apply(t.onnx_type, {t.Real(t.AnyLayout(0))}, attributes)));
}

void Int8Relu(const Translation& t) {
  const Operand x = t.AnyLayout(0);
  t.SetOutput(0, t.Quantize(t.out.Apply("Relu", {t.Real(x)}), x.dtype, x.quantization));
}

Operand FloatInput(const Translation& t) {
  Operand x = t.Real(t.AnyLayout(0));
  DOPPIO_CHECK(x.dtype == DType::kFloat, "it has an ONNX form for float, but not for ", x.dtype);
  return x;
}

void Sqr(const Translation& t) {
  const Operand x = t.AnyLayout(0);
  t.SetOutput(0, t.out.Apply("Mul", {x, x}));
}

void Scale(const Translation& t) {
  t.SetOutput(0, t.out.Apply("Mul", {FloatInput(t), t.out.Float(t.Arg<float>("scale"))}));
}

void Swish(const Translation& t) {
  const Operand x = t.AnyLayout(0);
  t.SetOutput(0, t.out.Apply("Mul", {x, t.out.Apply("Sigmoid", {x})}));
}

void Clip(const Translation& t) {
  const auto bound = [&](const char* name) {
    constexpr double kMost = std::numeric_limits<float>::max();
    const std::optional<Scalar>& value = t.Arg<std::optional<Scalar>>(name);
    if (!value) return Operand();
    const bool finite = std::isfinite(value->real);
    return t.out.Float(
        static_cast<float>(finite ? std::clamp(value->real, -kMost, kMost) : value->real));
  };
  const Operand x = t.AnyLayout(0);
  const Operand y = t.out.Apply("Clip", {FloatInput(t), bound("min"), bound("max")});
  t.SetOutput(0, x.quantization ? t.Quantize(y, x.dtype, x.quantization) : y);
}

// Gives a vector with a value for each channel the axes that make it broadcast over `x`.
Operand PerChannel(const Translation& t, size_t input, const Operand& x) {
  return t.WithTrailingAxes(t.Vector(t.Input(input)), std::max(x.rank - 2, 0));
}

void PRelu(const Translation& t) {
  const Operand x = t.ChannelsFirst(0, t.Arg<Order>("order"));
  t.SetOutput(0, t.out.Apply("PRelu", {x, PerChannel(t, 1, x)}));
}

void AffineChannel(const Translation& t) {
  const Operand x = t.ChannelsFirst(0, t.Arg<Order>("order"));
  const Operand scaled = t.out.Apply("Mul", {x, PerChannel(t, 1, x)});
  t.SetOutput(0, t.out.Apply("Add", {scaled, PerChannel(t, 2, x)}));
}

// With `broadcast`, B matches a run of A's axes. ONNX aligns the last ones, so B gets more.
Operand AlignedAtAxis(const Translation& t, const Operand& a) {
  const Operand b = t.Input(1);
  const Tensor* const constant = t.node.inputs[1]->tensor();
  if (constant != nullptr && constant->size() == 1) {
    return t.Reshaped("Reshape", {b, t.out.Ints({})}, 0);
  }
  const int64_t axis = t.Arg<int64_t>("axis"), last = a.rank - b.rank;
  DOPPIO_CHECK(axis >= -1 && std::max<int64_t>(axis, 0) <= last, "B, of rank ", b.rank,
               ", does not fit A, of rank ", a.rank, ", from axis ", axis, " on");
  return t.WithTrailingAxes(b, axis == -1 ? 0 : static_cast<int>(last - axis));
}

// A processor traps on an integer division by 0, and on the lowest integer divided by -1, and ONNX
// Runtime lets that kill the process. Here the first is an error and the second wraps, as in Div.
Operand DivideIntegers(const Translation& t, const Operand& a, const Operand& b) {
  const auto equals = [&](int value) {
    return t.out.Apply("Equal", {b, t.Number(value, b.dtype)});
  };
  const Operand is_zero = equals(0), is_minus_one = equals(-1);
  // The index is 1, and out of range, where the divisor is 0. The runtime's error names the node.
  t.out.SetStem("Div: an integer cannot be divided by 0");
  const Operand ones =
      t.out.Apply("Gather", {t.Cast(t.out.Ints({1}), b.dtype), t.Cast(is_zero, DType::kInt64)});
  t.out.SetStem(t.node.outputs[0]->name);
  const Operand divisor = t.Where(t.out.Apply("Or", {is_zero, is_minus_one}), ones, b);
  return t.out.Apply("Mul", {t.out.Apply("Div", {a, divisor}), t.Where(is_minus_one, b, ones)});
}

bool MayTrap(const Translation& t, DType dtype) {
  if (t.node.type() != "Div" || !types::kIndex.Contains({dtype})) return false;
  if (t.node.inputs[1]->tensor() == nullptr) return true;
  return std::ranges::any_of(ConstantNumbers(t.node, 1),
                             [](int64_t b) { return b == 0 || b == -1; });
}

Operand Combined(const Translation& t) {
  std::vector<Operand> x;
  if (t.Arg<bool>("broadcast")) {
    x.push_back(t.Input(0));
    x.push_back(AlignedAtAxis(t, x[0]));
  } else {
    x = t.Inputs();
  }
  const std::string_view type = t.onnx_type;
  if (x[0].dtype == DType::kBool && (type.starts_with("Less") || type.starts_with("Greater"))) {
    for (Operand& operand : x)
      operand = t.Cast(operand, DType::kInt32);  // ONNX orders only numbers.
  }
  Operand y = MayTrap(t, x[0].dtype) ? DivideIntegers(t, x[0], x[1])
                                     : t.out.Apply(t.onnx_type, {t.Real(x[0]), t.Real(x[1])});
  y.rank = std::max(x[0].rank, x[1].rank);
  return y;
}

void Binary(const Translation& t) { t.SetOutput(0, t.Result(Combined(t))); }

void Comparison(const Translation& t) {
  Operand y = Combined(t);
  y.dtype = DType::kBool;
  t.SetOutput(0, y);
}

void Pow(const Translation& t) {
  if (t.input_count() == 2) return Binary(t);
  const Operand exponent = t.out.Float(*t.Arg<std::optional<float>>("exponent"));
  t.SetOutput(0, t.out.Apply("Pow", {t.AnyLayout(0), exponent}));
}

// As a chain, because ONNX's Sum takes no integers and runtimes fuse only Add.
void Variadic(const Translation& t) {
  const std::vector<Operand> x = t.Inputs();
  Operand y = t.Real(x[0]);
  for (size_t i = 1; i < x.size(); ++i) y = t.out.Apply(t.onnx_type, {y, t.Real(x[i])});
  t.SetOutput(0, t.Result(y));
}

void Mean(const Translation& t) { t.SetOutput(0, t.out.Apply("Mean", t.Inputs())); }

void Reduce(const Translation& t) {
  const Operand x = t.Input(0);
  std::vector<int64_t> axes = Sequence(0, x.rank);
  if (const auto& listed = t.Arg<std::vector<int64_t>>("axes"); !listed.empty()) {
    std::vector<bool> reduced(x.rank);
    for (const int64_t axis : listed) reduced[AxisOf(x.rank, axis)] = true;
    std::erase_if(axes, [&](int64_t axis) { return !reduced[axis]; });
  }
  if (axes.empty()) return t.SetOutput(0, x);
  const bool keep = t.Arg<bool>("keepdims");
  std::vector<Operand> inputs = {x};
  Attributes attributes = {Argument::Int("keepdims", keep ? 1 : 0)};
  if (t.node.type() == "ReduceSum") {
    inputs.push_back(t.out.Ints(axes));
  } else {
    attributes.push_back(Argument::Ints("axes", axes));
  }
  const int rank = keep ? x.rank : x.rank - static_cast<int>(axes.size());
  t.SetOutput(0, t.Reshaped(t.onnx_type, inputs, rank, attributes));
}

// ONNX leaves the result for NaN open. Doppio's is the zero point.
Operand ZeroForNan(const Translation& t, const Operand& x) {
  return t.Where(t.out.Apply("IsNaN", {x}), t.out.Float(0), x);
}

void Dequantize(const Translation& t) { t.SetOutput(0, t.Real(t.AnyLayout(0))); }

// QuantizeLinear divides by the scale, and a product with its reciprocal can round the other way.
// DNNLOWP also adds the zero point before it rounds.
void QuantizeByProduct(const Translation& t, const Operand& x, DType dtype, const Quantization& to,
                       bool adds_first = false) {
  if (t.rounding == Rounding::kStandard) return t.SetOutput(0, t.Quantize(x, dtype, to));
  std::vector<float> factors;
  for (const float scale : to.scales()) factors.push_back(1 / scale);
  const Operand zero_points = t.Cast(t.AlongChannels(to.zero_points(), x, to), DType::kFloat);
  Operand y = t.out.Apply("Mul", {x, t.AlongChannels<float>(factors, x, to)});
  y = ZeroForNan(t, y);
  y = t.out.Apply("Add", {adds_first ? y : t.out.Apply("Round", {y}), zero_points});
  if (adds_first) y = t.out.Apply("Round", {y});
  const IntegerRange range = RangeOf(dtype);
  const Operand low = t.out.Float(static_cast<float>(range.low));
  const Operand high = t.out.Float(static_cast<float>(range.high));
  y = t.Cast(t.out.Apply("Clip", {y, low, high}), dtype);
  y.quantization = to;
  t.SetOutput(0, y);
}

void Int8Quantize(const Translation& t) {
  const Operand x = t.AnyLayout(0);
  if (t.node.spec.engine.starts_with("DNNLOWP")) {
    return QuantizeByProduct(t, x, DType::kUint8, t.ResultQuantization(), true);
  }
  t.SetOutput(0, t.Result(t.rounding == Rounding::kStandard ? x : ZeroForNan(t, x)));
}

DType QuantizedType(const Node& node) {
  const Argument* const dtype = node.spec.FindArg("dtype");
  return dtype != nullptr ? ParseDType(dtype->s) : DType::kUint8;
}

void CheckQuantize(const Node& node) {
  const DType dtype = QuantizedType(node);
  DOPPIO_CHECK(SizeOf(dtype) == 1, "ONNX cannot quantize to ", dtype);
  const auto [low, high] = RangeOf(dtype);
  DOPPIO_CHECK(ArgOf<std::optional<int64_t>>(node, "quant_min").value_or(low) == low &&
                   ArgOf<std::optional<int64_t>>(node, "quant_max").value_or(high) == high,
               "ONNX cannot narrow the range with quant_min or quant_max");
  for (size_t i = 1; i < node.inputs.size(); ++i) ConstantInput(node, i);
}

// From the constant inputs 1 and 2.
Quantization GivenQuantization(const Translation& t, int axis) {
  const Tensor &scale = ConstantInput(t.node, 1), &zero_point = ConstantInput(t.node, 2);
  std::vector<float> scales;
  std::vector<int32_t> zero_points;
  Dispatch<float, double>(scale.dtype(), [&]<class T>(T) {
    for (const T value : scale.values<T>()) {
      DOPPIO_CHECK(std::abs(value) <= std::numeric_limits<float>::max(), "a scale is ", value);
      scales.push_back(static_cast<float>(value));
    }
  });
  const IntegerRange range = RangeOf(QuantizedType(t.node));
  Dispatch<int32_t, int64_t>(zero_point.dtype(), [&]<class T>(T) {
    for (const T value : zero_point.values<T>()) {
      DOPPIO_CHECK(range.Contains(value), "the zero point ", value, " is out of range");
      zero_points.push_back(static_cast<int32_t>(value));
    }
  });
  if (axis >= 0) return Quantization::PerChannel(std::move(scales), std::move(zero_points), axis);
  DOPPIO_CHECK(scales.size() == 1 && zero_points.size() == 1, "expected one scale and zero point");
  return Quantization::PerTensor(scales[0], zero_points[0]);
}

void QuantizePerTensor(const Translation& t) {
  const std::optional<float>& scale = t.Arg<std::optional<float>>("scale");
  const auto zero_point =
      static_cast<int32_t>(t.Arg<std::optional<int64_t>>("zero_point").value_or(0));
  QuantizeByProduct(t, t.AnyLayout(0), QuantizedType(t.node),
                    scale ? Quantization::PerTensor(*scale, zero_point) : GivenQuantization(t, -1));
}

void QuantizePerChannel(const Translation& t) {
  const Operand x = t.Input(0);
  const int axis = AxisOf(x.rank, *t.Arg<std::optional<int64_t>>("axis"));
  QuantizeByProduct(t, x, QuantizedType(t.node), GivenQuantization(t, axis));
}

constexpr Rule kRules[] = {
    {"Abs", Unary, "Abs"},
    {"Add", Binary, "Add"},
    {"AffineChannel", AffineChannel},
    {"And", Binary, "And"},
    {"Ceil", Unary, "Ceil"},
    {"Clip", Clip},
    {"Cos", Unary, "Cos"},
    {"Dequantize", Dequantize},
    {"Div", Binary, "Div"},
    {"EQ", Comparison, "Equal"},
    {"Elu", Unary, "Elu"},
    {"Erf", Unary, "Erf"},
    {"Exp", Unary, "Exp"},
    {"Floor", Unary, "Floor"},
    {"GE", Comparison, "GreaterOrEqual"},
    {"GT", Comparison, "Greater"},
    {"HardSigmoid", Unary, "HardSigmoid"},
    {"Int8Add", Binary, "Add"},
    {"Int8AddRelu", Binary, "Add"},
    {"Int8Dequantize", Dequantize},
    {"Int8LeakyRelu", Unary, "LeakyRelu"},
    {"Int8Quantize", Int8Quantize},
    {"Int8Relu", Int8Relu},
    {"Int8Sigmoid", Unary, "Sigmoid"},
    {"Int8Sum", Variadic, "Add"},
    {"Int8SumRelu", Variadic, "Add"},
    {"LE", Comparison, "LessOrEqual"},
    {"LT", Comparison, "Less"},
    {"LeakyRelu", Unary, "LeakyRelu"},
    {"Log", Unary, "Log"},
    {"Max", Variadic, "Max"},
    {"Mean", Mean},
    {"Min", Variadic, "Min"},
    {"Mul", Binary, "Mul"},
    {"Negative", Unary, "Neg"},
    {"Not", Unary, "Not"},
    {"Or", Binary, "Or"},
    {"PRelu", PRelu},
    {"Pow", Pow, "Pow"},
    {"QuantizePerChannel", QuantizePerChannel, nullptr, CheckQuantize},
    {"QuantizePerTensor", QuantizePerTensor, nullptr, CheckQuantize},
    {"Reciprocal", Unary, "Reciprocal"},
    {"ReduceL1", Reduce, "ReduceL1"},
    {"ReduceL2", Reduce, "ReduceL2"},
    {"ReduceMax", Reduce, "ReduceMax"},
    {"ReduceMean", Reduce, "ReduceMean"},
    {"ReduceMin", Reduce, "ReduceMin"},
    {"ReduceSum", Reduce, "ReduceSum"},
    {"Relu", Unary, "Relu"},
    {"Scale", Scale},
    {"Selu", Unary, "Selu"},
    {"Sigmoid", Unary, "Sigmoid"},
    {"Sign", Unary, "Sign"},
    {"Sin", Unary, "Sin"},
    {"Softplus", Unary, "Softplus"},
    {"Softsign", Unary, "Softsign"},
    {"Sqr", Sqr},
    {"Sqrt", Unary, "Sqrt"},
    {"Sub", Binary, "Sub"},
    {"Sum", Variadic, "Add"},
    {"Swish", Swish},
    {"Tanh", Unary, "Tanh"},
    {"ThresholdedRelu", Unary, "ThresholdedRelu"},
    {"Xor", Binary, "Xor"},
};

}  // namespace

std::span<const Rule> ElementRules() { return kRules; }

}  // namespace doppio::onnx_export
