#include <algorithm>
#include <cmath>

#include "doppio/graph.h"
#include "doppio/traits.h"
#include "kernels/common/grains.h"
#include "operators/int8/output_codes.h"

namespace doppio {
namespace {

struct Int8Relu {
  OutputCodes output{.relu = true};

  void Configure(Setup& setup) { output.Configure(setup); }
  void Infer(InferContext& ctx) const {
    ctx.SetOutput(0, DType::kUint8, ctx.InputShape(0), output.Kept(ActivationQuantization(ctx, 0)));
  }
  void Run(OpContext& ctx) const {
    const uint8_t* const x = ctx.Input<uint8_t>(0).data();
    const std::span<uint8_t> y = ctx.Output<uint8_t>(0);
    const uint8_t zero = output.RangeIn(ctx.InputType(0).quantization).lowest;
    ctx.ParallelFor(std::ssize(y), GrainForCopying(2),
                    [&](Range part) { kernels::RaiseCodes(x + part.begin, zero, part.Of(y)); });
  }
};

// A function of one code, as a table.
struct Int8Function {
  // From steps of the input to steps of the output.
  double (*function)(float x, float from_scale, const Quantization& to, float alpha);
  float alpha = 0;
  OutputCodes output{.engines = Engines::kNone};
  Quantization assumed_by_dnnlowp{};  // If set, that engine reads the input's codes as this.

  struct Table {
    Quantization input;
    kernels::CodeTable codes;
  };

  void Configure(Setup& setup) {
    output.Configure(setup);
    DOPPIO_CHECK(std::isfinite(alpha), "alpha must be finite but is ", alpha);
  }
  void Infer(InferContext& ctx) const {
    const Quantization& from =
        output.dnnlowp && assumed_by_dnnlowp ? assumed_by_dnnlowp : ActivationQuantization(ctx, 0);
    const Quantization to = output.Computed();
    ctx.SetOutput(0, DType::kUint8, ctx.InputShape(0), to);
    Table& table = ctx.State<Table>();
    if (table.input == from) return;
    table.input = from;
    table.codes = Tabulate(from, to, [&](float x) { return function(x, from.scale(), to, alpha); });
  }
  void Run(OpContext& ctx) const {
    const uint8_t* const x = ctx.Input<uint8_t>(0).data();
    const std::span<uint8_t> y = ctx.Output<uint8_t>(0);
    const kernels::CodeTable& table = ctx.State<Table>().codes;
    ctx.ParallelFor(std::ssize(y), GrainForBytes(2),
                    [&](Range part) { kernels::LookUpCodes(x + part.begin, table, part.Of(y)); });
  }
};

// In floats and in Caffe2's order, since plain slopes and scales give many near ties.
double LeakyRelu(float x, float from_scale, const Quantization& to, float alpha) {
  const float scaled = x * ScaleRatio(from_scale, to);
  return x < 0 ? scaled * alpha : scaled;
}

double Sigmoid(float x, float from_scale, const Quantization& to, float /*alpha*/) {
  return 1 / (1 + std::exp(-x * double{from_scale})) / to.scale();
}

double Tanh(float x, float from_scale, const Quantization& to, float /*alpha*/) {
  return std::tanh(x * double{from_scale}) / to.scale();
}

struct Int8Softmax {
  OutputCodes output{.engines = Engines::kNone};

  // exp(-i * scale) in fixed point, so that a row's sum is exact.
  struct Powers {
    float scale = 0;
    std::array<int32_t, 256> below_largest;
  };

  void Configure(Setup& setup) { output.Configure(setup); }
  void Infer(InferContext& ctx) const {
    const Shape& shape = ctx.InputShape(0);
    DOPPIO_CHECK(shape.rank() >= 1, "X needs at least 1 dimension but is a scalar");
    ctx.SetOutput(0, DType::kUint8, shape, output.Or(Quantization::PerTensor(1.0F / 256, 0)));
    const float scale = ActivationQuantization(ctx, 0).scale();
    Powers& powers = ctx.State<Powers>();
    if (powers.scale == scale) return;
    powers.scale = scale;
    for (int i = 0; i < 256; ++i) {
      powers.below_largest[i] = static_cast<int32_t>(std::exp(-i * double{scale}) * (1 << 30));
    }
  }
  void Run(OpContext& ctx) const {
    const std::span<const uint8_t> x = ctx.Input<uint8_t>(0);
    if (x.empty()) return;
    const std::span<uint8_t> y = ctx.Output<uint8_t>(0);
    const int64_t width = ctx.InputShape(0).ProductFrom(1);
    const Quantization& to = ctx.OutputType(0).quantization;
    const Powers& powers = ctx.State<Powers>();
    ctx.ParallelFor(ctx.InputShape(0)[0], GrainForBytes(16 * width), [&](Range rows) {
      // Short rows are scaled one by one, and rounded together.
      constexpr int64_t kLeastLong = 16;
      const bool is_long = width >= kLeastLong;
      const int64_t batch = is_long ? 1 : 128;
      const Scratch<float> terms(batch * width);
      for (int64_t first = rows.begin; first < rows.end; first += batch) {
        const Range some{first, std::min(first + batch, rows.end)};
        float scale = 1;
        for (int64_t i = 0; i < some.size(); ++i) {
          const std::span<const uint8_t> codes = Range{first + i, first + i + 1}.Of(x, width);
          float* const row = terms.data() + i * width;
          const uint8_t largest = is_long ? kernels::LargestCode(codes) : std::ranges::max(codes);
          int64_t sum = 0;
          for (int64_t k = 0; k < width; ++k) {
            const int32_t power = powers.below_largest[largest - codes[k]];
            sum += power;
            row[k] = static_cast<float>(power);
          }
          scale = ScaleRatio(1 / static_cast<double>(sum), to);
          for (int64_t k = 0; !is_long && k < width; ++k) row[k] *= scale;
        }
        kernels::ScaleToCodes(terms.data(), is_long ? scale : 1, output.RangeIn(to),
                              some.Of(y, width));
      }
    });
  }
};

template <class Op>
void DeclareActivation(const Declaration<Op>& op) {
  op.With(&Op::output, OutputCodes::Declare)
      .IgnoredArg("order")
      .Input("X", types::kQuantizedUint8, "A quantized tensor.")
      .Output("Y", "The result, of the same shape.")
      .AllowInPlace("X", "Y");
}

DOPPIO_OPERATOR(Int8Relu)
    .Doc("Replaces negative values with 0. The output keeps the input's scale and zero point.")
    .With(DeclareActivation<Int8Relu>)
    .Traits(kPointwise)
    .States([](const Int8Relu&) { return traits::Clamp{.low = 0}; });

DOPPIO_OPERATOR_AS(Int8LeakyRelu, Int8Function{LeakyRelu, 0.01F})
    .Doc("Multiplies negative values by alpha.")
    .Arg("alpha", &Int8Function::alpha, "The slope below 0.")
    .With(DeclareActivation<Int8Function>)
    .Traits(kPointwise);

DOPPIO_OPERATOR_AS(Int8Sigmoid,
                   Int8Function{Sigmoid,
                                0,
                                {.engines = Engines::kNone, .scale = 1.0F / 256, .zero_point = 0}})
    .Doc("Computes 1 / (1 + exp(-x)).")
    .With(DeclareActivation<Int8Function>)
    .Traits(kPointwise);

DOPPIO_OPERATOR_AS(Int8Tanh, Int8Function{Tanh,
                                          0,
                                          {.scale = 1.0F / 127, .zero_point = 128},
                                          Quantization::PerTensor(3.0F / 127, 128)})
    .Doc("The hyperbolic tangent of a quantized tensor, by default in steps of 1/127 around 128.")
    .Doc("As in Caffe2, DNNLOWP reads the input as steps of 3/127 around 128, whatever it states:")
    .Doc("that is what followed_by Tanh makes of the operator before.")
    .With(DeclareActivation<Int8Function>)
    .Traits(kPointwise);

DOPPIO_OPERATOR(Int8Softmax)
    .Doc("Computes the softmax over all axes but the first, whatever `axis` says, as Caffe2 does.")
    .Doc("Y_scale defaults to 1/256.")
    .IgnoredArg("axis")
    .With(DeclareActivation<Int8Softmax>);

}  // namespace

void AbsorbsInt8Relu(const Declaration<OutputCodes>& output) {
  output.States([](OutputCodes& codes) {
    if (codes.dequantize_output) return traits::ClampsTo(codes.bounds.low, codes.bounds.high);
    return traits::AbsorbsClamp{[&codes](traits::Clamp, const Node& reader) {
      const Int8Relu* const relu = reader.As<Int8Relu>();
      const bool absorbs = relu != nullptr && codes.scale && codes.zero_point &&
                           relu->output.CanKeep(codes.Computed());
      codes.relu |= absorbs;
      return absorbs;
    }};
  });
}

}  // namespace doppio
