// Finds the Int8 operators that do the work of float ones between dequantizers and a quantizer.
// Feature maps pass from one to the next with their channels last, as the kernels need them.

#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/backend.h"
#include "doppio/schema.h"
#include "interop/onnx/import/quantized.h"

namespace doppio::onnx_import {
namespace {

// The engine that rounds to the nearest integer, with ties to even, as ONNX does.
constexpr const char* kEngine = "DNNLOWP";

Numbers ToChannelsLast(int rank) {
  Numbers axes = Sequence(0, rank);
  std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return axes;
}

Numbers ToChannelsFirst(int rank) {
  Numbers axes = Sequence(0, rank);
  std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  return axes;
}

// The same map with its channels last, if it was transposed from that; else null.
Operand* KnownChannelsLast(const Operand* x) {
  const Step* const step = MadeBy(x, "Transpose");
  const Argument* const axes = step != nullptr ? step->spec.FindArg("axes") : nullptr;
  return axes != nullptr && x->rank >= 3 && axes->ints == ToChannelsFirst(x->rank) ? step->inputs[0]
                                                                                   : nullptr;
}

// The quantized bytes that a constant was dequantized from, or null.
Operand* WeightCodes(const Operand* w, int channel_axis) {
  const Step* const step = MadeBy(w, "Dequantize");
  if (step == nullptr || !w->constant || SizeOf(step->inputs[0]->dtype) != 1) return nullptr;
  const Quantization& quantization = step->inputs[0]->quantization;
  return !quantization.per_channel() || quantization.axis() == channel_axis ? step->inputs[0]
                                                                            : nullptr;
}

int64_t IntArg(const Step& step, const char* name, int64_t fallback) {
  const Argument* const arg = step.spec.FindArg(name);
  return arg != nullptr ? arg->i : fallback;
}

class Requantizer {
 public:
  Requantizer(Builder& out, const Quantization& to) : out_(out), to_(to) {}

  // Null if no Int8 operator gives the result. `depth` bounds the search through views and clamps.
  Operand* Find(Operand* real, int depth = 8) {
    const Step* const step = real->producer;
    if (step == nullptr || step->outputs[0] != real || depth == 0) return nullptr;
    const std::string& type = step->spec.type;
    if (type == "Dequantize") {
      Operand* const codes = Codes(real);
      return codes != nullptr && codes->quantization == to_ ? codes : nullptr;
    }
    if (type == "Conv" || type == "ConvTranspose") return Convolution(*step);
    if (type == "FC" || type == "FCTransposed") return Product(*step, step->inputs[2]);
    if (type == "BatchMatMul") return Product(*step, nullptr);
    if (type == "Add") return Add(*step);
    if (type == "Concat") return Concat(*step);
    if (type == "AveragePool") return AveragePool(*step);
    if (type == "Sigmoid") return Elementwise("Int8Sigmoid", *step);
    if (type == "LeakyRelu") return Elementwise("Int8LeakyRelu", *step);
    if (type == "Relu" || type == "Clamp") return Clamp(*step, Find(step->inputs[0], depth - 1));
    // These commute with quantizing.
    if (type == "MaxPool") return OnMap("Int8MaxPool", *step, Find(step->inputs[0], depth - 1));
    if (type == "ResizeNearest")
      return OnMap("Int8ResizeNearest", *step, Find(step->inputs[0], depth - 1));
    for (const char* moves :
         {"Reshape", "Flatten", "Transpose", "Squeeze", "ExpandDims", "Slice"}) {
      Operand* const codes = type == moves ? Find(step->inputs[0], depth - 1) : nullptr;
      if (codes == nullptr) continue;
      Operands inputs = step->inputs;
      inputs[0] = codes;
      return out_.Reshaped(moves, inputs, real->rank, step->spec.args);
    }
    return nullptr;
  }

  // For an elementwise operator without an Int8 form: in float, but without leaving NHWC.
  Operand* InChannelsLast(Operand* real) {
    const Step* const step = real->producer;
    if (step == nullptr || step->outputs[0] != real || real->rank < 3) return nullptr;
    const std::string& type = step->spec.type;
    if ((FindSchema(type)->traits & kPointwise) == 0 && type != "Mul" && type != "Sub" &&
        type != "Clamp") {
      return nullptr;
    }
    Operands inputs;
    for (Operand* input : step->inputs) {
      const Operand* const codes = Codes(input);
      Operand* const last =
          codes != nullptr && codes->rank == real->rank ? KnownChannelsLast(codes) : nullptr;
      if (last == nullptr && input->rank != 0) return nullptr;
      inputs.push_back(last != nullptr ? Dequantized(last) : input);
    }
    return ChannelsFirst(Quantize(out_.Map(type.c_str(), inputs, step->spec.args)));
  }

  Operand* Quantize(Operand* real) {
    Operand* const codes = Emit("Int8Quantize", {real}, {}, "");
    codes->length = real->length;
    return codes;
  }

 private:
  // The uint8 with one scale that `real` was dequantized from, or null.
  Operand* Codes(const Operand* real) {
    const Step* const step = MadeBy(real, "Dequantize");
    if (step == nullptr || step->inputs[0]->quantization.per_channel()) return nullptr;
    Operand* const codes = step->inputs[0];
    if (codes->dtype == DType::kInt8 && codes->constant) {
      Tensor shifted;
      ShiftCodes(out_.Evaluate(codes), shifted);
      return out_.Constant(shifted);
    }
    return codes->dtype == DType::kUint8 ? codes : nullptr;
  }

  Operand* Dequantized(Operand* codes) {
    Operand* const real = out_.Emit("Dequantize", {codes});
    real->dtype = DType::kFloat;
    real->quantization = {};
    return real;
  }

  Operand* ChannelsLast(Operand* x, int rank) {
    Operand* const known = x->rank == rank ? KnownChannelsLast(x) : nullptr;
    return known != nullptr ? known : out_.Transpose(x, ToChannelsLast(rank));
  }
  Operand* ChannelsFirst(Operand* x) { return out_.Transpose(x, ToChannelsFirst(x->rank)); }

  Operand* Emit(const char* type, const Operands& inputs, Arguments args,
                const char* engine = kEngine) {
    args.push_back(Argument::Float("Y_scale", to_.scale()));
    args.push_back(Argument::Int("Y_zero_point", to_.zero_point()));
    Operand* const y = out_.Emit(type, inputs, std::move(args));
    y->producer->spec.engine = engine;
    y->dtype = DType::kUint8;
    y->quantization = to_;
    return y;
  }

  // An operator on the feature map `x`, and then on `others`, with the arguments of `step`.
  Operand* OnMap(const char* type, const Step& step, Operand* x, const Operands& others = {},
                 const char* engine = kEngine) {
    const int rank = step.outputs[0]->rank;
    if (x == nullptr || rank < 3) return nullptr;
    Operands inputs = {ChannelsLast(x, rank)};
    inputs.insert(inputs.end(), others.begin(), others.end());
    Arguments args = step.spec.args;
    args.push_back(Argument::String("order", "NHWC"));
    return ChannelsFirst(Emit(type, inputs, args, engine));
  }

  // Its integers if they count in steps of X's scale times W's, and otherwise its real values.
  Operand* Bias(Operand* bias, const Operand* x, const Operand* w) {
    const Step* const step = MadeBy(bias, "Dequantize");
    if (step == nullptr || step->inputs[0]->dtype != DType::kInt32) return bias;
    Tensor integers = out_.Evaluate(step->inputs[0]);
    const Quantization& own = integers.quantization();
    const std::span<const float> scales = w->quantization.scales();
    for (size_t i = 0; i < std::max(scales.size(), own.scales().size()); ++i) {
      const size_t at = i % own.scales().size();
      const float ratio = own.scales()[at] / (scales[i % scales.size()] * x->quantization.scale());
      if (own.zero_points()[at] != 0 || !(std::abs(ratio - 1) < 1e-6F)) return bias;
    }
    integers.Reinterpret({DType::kInt32, integers.shape()});
    Operand* const plain = out_.Constant(integers);
    plain->name = step->inputs[0]->name;
    return plain;
  }

  // Weights in another order, computed now so that a converted model stores them that way.
  Operand* Reordered(Operand* w, const Numbers& axes) {
    Operand* const reordered = out_.Transpose(w, axes);
    out_.Evaluate(reordered);
    reordered->name = w->name;
    return reordered;
  }

  Operand* Convolution(const Step& step) {
    const bool transposed = step.spec.type == "ConvTranspose";
    const int rank = step.outputs[0]->rank;
    Operand *const x = Codes(step.inputs[0]), *const w =
                                                  WeightCodes(step.inputs[1], transposed ? 1 : 0);
    if (x == nullptr || w == nullptr || w->rank != rank) return nullptr;
    if (transposed && (rank != 4 || IntArg(step, "group", 1) != 1)) return nullptr;
    Operands others = {Reordered(w, ToChannelsLast(rank))};
    if (step.inputs.size() > 2) {
      if (!step.inputs[2]->constant) return nullptr;
      others.push_back(Bias(step.inputs[2], x, w));
    }
    return OnMap(transposed ? "Int8ConvTranspose" : "Int8Conv", step, x, others);
  }

  Operand* Product(const Step& step, Operand* bias) {
    const bool by_rows = step.spec.type == "FC";
    Operand *const x = Codes(step.inputs[0]), *const w =
                                                  WeightCodes(step.inputs[1], by_rows ? 0 : 1);
    if (x == nullptr || w == nullptr || w->rank != 2 || x->rank == 0) return nullptr;
    Operands inputs = {x, by_rows ? w : Reordered(w, {1, 0})};
    if (bias != nullptr) {
      if (!bias->constant || ShapeOfConstant(out_, bias) != Shape{inputs[1]->value.dim(0)})
        return nullptr;
      inputs.push_back(Bias(bias, x, w));
    }
    return Emit("Int8FC", inputs, {Argument::Int("axis", -1)});
  }

  // Applies an operator to which the layout does not matter, in NHWC if an input is there already.
  template <class F>
  Operand* InAnyLayout(Operands inputs, const F& apply) {
    if (std::ranges::count(inputs, nullptr) > 0) return nullptr;
    const int rank = inputs[0]->rank;
    const bool last =
        std::ranges::any_of(inputs,
                            [](const Operand* x) { return KnownChannelsLast(x) != nullptr; }) &&
        std::ranges::all_of(inputs, [&](const Operand* x) { return x->rank == rank; });
    if (!last) return apply(inputs, false);
    for (Operand*& input : inputs) input = ChannelsLast(input, rank);
    return ChannelsFirst(apply(inputs, true));
  }

  Operands CodesOfInputs(const Step& step) {
    Operands codes;
    for (const Operand* input : step.inputs) codes.push_back(Codes(input));
    return codes;
  }

  Operand* Elementwise(const char* type, const Step& step, const Arguments& more = {}) {
    return InAnyLayout(CodesOfInputs(step), [&](const Operands& inputs, bool) {
      Arguments args = step.spec.args;
      args.insert(args.end(), more.begin(), more.end());
      Operand* const y = Emit(type, inputs, args, inputs.size() > 1 ? kEngine : "");
      y->rank = step.outputs[0]->rank;
      return y;
    });
  }

  Operand* Add(const Step& step) {
    if (!step.spec.args.empty()) return nullptr;
    for (const size_t i : {size_t{0}, size_t{1}}) {
      const Step* const product = MadeBy(step.inputs[i], "BatchMatMul");
      if (Operand* const y = product != nullptr ? Product(*product, step.inputs[1 - i]) : nullptr)
        return y;
    }
    return Elementwise("Int8Add", step, {Argument::Int("numpy_broadcast", 1)});
  }

  Operand* Concat(const Step& step) {
    return InAnyLayout(CodesOfInputs(step), [&](const Operands& inputs, bool channels_last) {
      const int rank = step.outputs[0]->rank;
      int64_t axis = IntArg(step, "axis", 0);
      if (channels_last) axis = ToChannelsFirst(inputs[0]->rank)[AxisOf(inputs[0]->rank, axis)];
      Operand* const y = Emit("Int8Concat", inputs, {Argument::Int("axis", axis)});
      y->rank = std::max(y->rank, rank);
      return y;
    });
  }

  // The default engine counts the padding, and DNNLOWP does not.
  Operand* AveragePool(const Step& step) {
    return OnMap("Int8AveragePool", step, Codes(step.inputs[0]), {},
                 IntArg(step, "count_include_pad", 0) != 0 ? "" : kEngine);
  }

  // Quantizing is monotonic, so the clamp can come after it. Often saturation does its work.
  Operand* Clamp(const Step& step, Operand* codes) {
    if (codes == nullptr) return nullptr;
    const Arguments bounds =
        step.spec.type == "Relu" ? Arguments{Argument::Float("min", 0)} : step.spec.args;
    const auto has_effect = [&](const Argument& bound) {
      const float code = std::rint(bound.f / to_.scale()) + static_cast<float>(to_.zero_point());
      return !(bound.name == "min" ? code <= 0 : code >= 255);
    };
    if (std::ranges::none_of(bounds, has_effect)) return codes;
    return InAnyLayout(
        {codes}, [&](const Operands& inputs, bool) { return out_.Emit("Clamp", inputs, bounds); });
  }

  Builder& out_;
  const Quantization to_;
};

}  // namespace

Operand* QuantizeToUint8(Builder& out, Operand* real, const Quantization& to) {
  Requantizer requantizer(out, to);
  Operand* codes = requantizer.Find(real);
  if (codes == nullptr) codes = requantizer.InChannelsLast(real);
  return codes != nullptr ? codes : requantizer.Quantize(real);
}

}  // namespace doppio::onnx_import
