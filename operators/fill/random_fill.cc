#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/fill/kernels.h"
#include "operators/fill/fill_shape.h"

namespace doppio {
namespace {

// Elements are drawn in blocks, each with a key of its own, so any thread can make any block.
constexpr int64_t kBlock = 1024;

// SplitMix64's output at position `block`.
uint64_t BlockKey(uint64_t key, int64_t block) {
  uint64_t x = key + static_cast<uint64_t>(block) * 0x9e3779b97f4a7c15U;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31);
}

// Calls `draw(key, values)` for each block of the output.
template <class T, class F>
void DrawBlocks(const OpContext& ctx, const F& draw) {
  const std::span<T> output = ctx.Output<T>(0);
  const uint64_t key = ctx.RandomKey();
  ctx.ParallelFor(std::ssize(output), 16 * kBlock, [&](Range part) {
    for (int64_t i = part.begin; i < part.end; i += kBlock) {
      draw(BlockKey(key, i / kBlock), Range{i, std::min(i + kBlock, part.end)}.Of(output));
    }
  });
}

void DrawUniform(const OpContext& ctx, float min, float max) {
  if (ctx.OutputType(0).dtype == DType::kFloat) {
    DrawBlocks<float>(ctx, [=](uint64_t key, std::span<float> values) {
      kernels::RandomUniform(key, min, max, values);
    });
    return;
  }
  DrawBlocks<Half>(ctx, [=](uint64_t key, std::span<Half> values) {
    std::array<float, kBlock> storage;
    const std::span<float> wide(storage.data(), values.size());
    kernels::RandomUniform(key, min, max, wide);
    std::ranges::transform(wide, values.begin(), ToHalf);
  });
}

void DrawUniform(const OpContext& ctx, int64_t min, int64_t max) {
  const auto count = static_cast<uint64_t>(max - min + 1);
  DrawBlocks<int32_t>(ctx, [=](uint64_t key, std::span<int32_t> values) {
    // A 64-bit fraction of the count, since 32 bits would favour some values of a wide range.
    std::array<uint32_t, 2 * kBlock> bits;
    kernels::RandomBits(key, {bits.data(), 2 * values.size()});
    for (size_t i = 0; i < values.size(); ++i) {
      const uint64_t offset = (bits[2 * i] * count + ((bits[2 * i + 1] * count) >> 32)) >> 32;
      values[i] = static_cast<int32_t>(min + static_cast<int64_t>(offset));
    }
  });
}

void DrawGaussian(const OpContext& ctx, float mean, float deviation) {
  DrawBlocks<float>(ctx, [=](uint64_t key, std::span<float> values) {
    kernels::RandomGaussian(key, mean, deviation, values);
  });
}

// Bound is float or int64_t, the types that arguments have.
template <class Bound>
struct Uniform : FillShape {
  using BoundInput = std::conditional_t<std::is_integral_v<Bound>, int32_t, float>;

  DType dtype = DType::kFloat;
  Bound min = 0, max = 1;

  static void CheckBound(Bound bound) {
    if constexpr (std::is_integral_v<Bound>) {
      DOPPIO_CHECK(std::in_range<int32_t>(bound), "the bound ", bound, " does not fit int32");
    } else {
      DOPPIO_CHECK(std::isfinite(bound), "the bounds must be finite but one is ", bound);
    }
  }

  static Bound ReadBound(const Tensor& input) {
    DOPPIO_CHECK(input.size() == 1, "a bound must be one element but is ", input.type());
    const Bound bound = input.values<BoundInput>()[0];
    CheckBound(bound);
    return bound;
  }

  void Configure(Setup& setup) {
    const OpSpec& spec = setup.spec();
    ConfigureShape(setup);
    DOPPIO_CHECK(spec.inputs.size() != 2, "the inputs min and max must be given together");
    DOPPIO_CHECK(spec.inputs.size() < 3 || (!spec.FindArg("min") && !spec.FindArg("max")),
                 "min and max come from arguments or from inputs, not both");
    CheckBound(min);
    CheckBound(max);
    DOPPIO_CHECK(min <= max, "min ", min, " must not exceed max ", max);
  }

  void Infer(InferContext& ctx) const {
    Shape output = InferShape(ctx);
    if (ctx.input_count() == 3 && ReadBound(ctx.InputValue(1)) > ReadBound(ctx.InputValue(2))) {
      DOPPIO_CHECK(output.rank() > 0, "min exceeds max, and a scalar cannot be empty");
      output[0] = 0;
    }
    ctx.SetOutput(0, dtype, output);
  }

  void Run(OpContext& ctx) const {
    const bool given = ctx.input_count() == 3;
    DrawUniform(ctx, given ? ReadBound(ctx.Input(1)) : min, given ? ReadBound(ctx.Input(2)) : max);
  }
};

struct FloatFill : FillShape {
  void Configure(Setup& setup) { ConfigureShape(setup); }
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, DType::kFloat, InferShape(ctx)); }
};

struct GaussianFill : FloatFill {
  float mean = 0, deviation = 1;

  void Validate() const {
    DOPPIO_CHECK(deviation >= 0, "std must not be negative but is ", deviation);
  }
  void Run(OpContext& ctx) const { DrawGaussian(ctx, mean, deviation); }
};

// sqrt(gain / fan), where the fan counts the elements for each index along `axis`.
float ScaleForFan(const OpContext& ctx, int axis, float gain) {
  const Shape& shape = ctx.OutputShape(0);
  const int64_t fan = shape.size() / std::max<int64_t>(shape[shape.Axis(axis)], 1);
  return std::sqrt(gain / static_cast<float>(std::max<int64_t>(fan, 1)));
}

struct XavierFill : FloatFill {
  void Run(OpContext& ctx) const {
    const float bound = ScaleForFan(ctx, 0, 3);
    DrawUniform(ctx, -bound, bound);
  }
};

struct MSRAFill : FloatFill {
  void Run(OpContext& ctx) const { DrawGaussian(ctx, 0, ScaleForFan(ctx, 1, 2)); }
};

template <class Op>
void DeclareRandom(const Declaration<Op>& op) {
  op.With(DeclareFillShape<Op>).IgnoredArg("dtype").Traits(kRandom);
}

template <class Bound>
void DeclareUniform(const Declaration<Uniform<Bound>>& op) {
  using Op = Uniform<Bound>;
  constexpr TypeSet kBound = TypeSet::Plain(DTypeOf<typename Op::BoundInput>());
  op.With(DeclareRandom<Op>)
      .Arg("min", &Op::min, "The least value.")
      .Arg("max", &Op::max, "The greatest value.")
      .OptionalInput("min", kBound, "One element, in the argument's place.")
      .OptionalInput("max", kBound, "Likewise. Below min, it makes the first dimension 0.")
      .ShapeReads("min")
      .ShapeReads("max");
}

DOPPIO_OPERATOR_AS(UniformFill, Uniform<float>{})
    .Doc("Draws floats uniformly between min and max.")
    .With(DeclareUniform<float>);

DOPPIO_OPERATOR_AS(Float16UniformFill, Uniform<float>{FillShape{}, DType::kHalf})
    .Doc("Draws floats uniformly between min and max, and rounds them to float16.")
    .With(DeclareUniform<float>);

DOPPIO_OPERATOR_AS(UniformIntFill, Uniform<int64_t>{FillShape{}, DType::kInt32})
    .Doc("Draws int32 values uniformly from min to max, both included.")
    .With(DeclareUniform<int64_t>);

DOPPIO_OPERATOR(GaussianFill)
    .Doc("Draws floats from a normal distribution.")
    .With(DeclareRandom<GaussianFill>)
    .Arg("mean", &GaussianFill::mean, "The mean.")
    .Arg("std", &GaussianFill::deviation, "The standard deviation.");

DOPPIO_OPERATOR(XavierFill)
    .Doc("Draws floats uniformly, with a variance of the first dimension over the element count.")
    .With(DeclareRandom<XavierFill>);

DOPPIO_OPERATOR(MSRAFill)
    .Doc(
        "Draws normal floats, with a variance of twice the second dimension over the element "
        "count.")
    .With(DeclareRandom<MSRAFill>);

}  // namespace
}  // namespace doppio
