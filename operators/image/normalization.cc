#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "core/base/error_kind.h"
#include "doppio/operator.h"
#include "doppio/traits.h"
#include "kernels/common/window.h"
#include "kernels/image/kernels.h"
#include "operators/common/feature_map_traits.h"

namespace doppio {
namespace {

constexpr float kNoFloor = -std::numeric_limits<float>::infinity();

// An operator that ends in y = x * scale + bias, whose other inputs have a value for each channel.
struct ChannelOperator {
  Order order = Order::kNchw;
  float floor = kNoFloor;  // Smaller results are raised to it. A pass sets it, for a Relu.

  void Infer(InferContext& ctx) const {
    const int64_t channels = Channels(ctx.InputShape(0), order);
    for (int i = 1; i < ctx.input_count(); ++i) {
      DOPPIO_CHECK(ctx.InputShape(i).size() == channels, Quoted(ctx.InputName(i)),
                   " has the shape ", ctx.InputShape(i), " but the input ", ctx.InputShape(0),
                   " has ", channels, " channels");
    }
    ctx.SetOutput(0, ctx.InputType(0));
  }

  // The trait of an operator whose inputs 1 and 2 are the scale and the bias.
  std::optional<traits::Affine> AffineForm(const Node& node) const {
    const auto scale = ConstantFloats(node, 1), bias = ConstantFloats(node, 2);
    if (scale.empty() || bias.size() != scale.size() || floor != kNoFloor) return std::nullopt;
    return traits::Affine{{scale.begin(), scale.end()},
                          {bias.begin(), bias.end()},
                          order == Order::kNchw ? 1 : -1,
                          2};
  }

  // The tables have `image_step` entries from one image's to the next one's.
  void Apply(const OpContext& ctx, const kernels::ChannelAffineMap& affine,
             int64_t image_step) const {
    const std::span<const float> x = ctx.Input<float>(0);
    const std::span<float> y = ctx.Output<float>(0);
    if (y.empty()) return;
    const Shape& shape = ctx.InputShape(0);
    const int64_t channels = Channels(shape, order), image_size = shape.ProductFrom(1);
    const bool planar = channels == 1 || (order == Order::kNchw && image_size > channels);
    const int64_t width = planar ? image_size / channels : channels, rows = image_size / width;
    ctx.ParallelFor(shape[0] * rows, GrainForBytes(8 * width), [&](Range part) {
      for (int64_t image = part.begin / rows; image * rows < part.end; ++image) {
        const Range run{std::max(part.begin, image * rows), std::min(part.end, (image + 1) * rows)};
        const int64_t entry = image * image_step + (planar ? run.begin - image * rows : 0);
        (planar ? kernels::AffineRows : kernels::AffineColumns)(
            run.Of(x, width).data(), affine.From(entry), width, run.Of(y, width));
      }
    });
  }
};

struct AffineChannel : ChannelOperator {
  void Run(OpContext& ctx) const {
    Apply(ctx, {ctx.Input<float>(1).data(), ctx.Input<float>(2).data(), floor}, 0);
  }
};

struct SpatialBN : ChannelOperator {
  bool is_test = false;
  float epsilon = 1e-5F;

  void Validate() const {
    DOPPIO_CHECK_AS(kUnsupported, is_test,
                    "is_test must be 1: statistics are given, not gathered for training");
  }

  // Changes the scales and the biases so that they normalize too.
  void Normalize(std::span<const float> mean, std::span<const float> variance, float* scale,
                 float* bias) const {
    for (size_t c = 0; c < mean.size(); ++c) {
      scale[c] /= std::sqrt(variance[c] + epsilon);
      bias[c] -= mean[c] * scale[c];
    }
  }

  std::optional<traits::Affine> NormalizingForm(const Node& node) const {
    std::optional<traits::Affine> affine = AffineForm(node);
    const auto mean = ConstantFloats(node, 3), variance = ConstantFloats(node, 4);
    if (!affine || mean.size() != affine->scale.size() || variance.size() != mean.size()) {
      return std::nullopt;
    }
    Normalize(mean, variance, affine->scale.data(), affine->shift.data());
    return affine;
  }

  // The scales, then the biases.
  void Pack(PackContext& ctx) const {
    const auto scale = ctx.Input<float>(1), bias = ctx.Input<float>(2);
    const auto mean = ctx.Input<float>(3), variance = ctx.Input<float>(4);
    const size_t channels = scale.size();
    DOPPIO_CHECK(bias.size() == channels && mean.size() == channels && variance.size() == channels,
                 "scale, bias, mean and var must have one size but have ", channels, ", ",
                 bias.size(), ", ", mean.size(), " and ", variance.size());
    const std::span<float> table = ctx.Packed<Buffer<float>>().Resize(2 * std::ssize(scale));
    std::ranges::copy(bias, std::ranges::copy(scale, table.begin()).out);
    Normalize(mean, variance, table.data(), table.data() + channels);
  }

  void Run(OpContext& ctx) const {
    const std::span<const float> table = ctx.Packed<Buffer<float>>().span();
    Apply(ctx, {table.data(), table.data() + table.size() / 2, floor}, 0);
  }
};

struct GroupNorm : ChannelOperator {
  std::optional<int64_t> group;  // Each channel is its own group if there is none.
  float epsilon = 1e-5F;

  void Validate() const {
    DOPPIO_CHECK(group.value_or(1) > 0, "group must be positive but is ", *group);
    DOPPIO_CHECK(epsilon >= 0, "epsilon must not be negative but is ", epsilon);
  }

  void Infer(InferContext& ctx) const {
    ChannelOperator::Infer(ctx);
    const Shape& shape = ctx.InputShape(0);
    const int64_t channels = Channels(shape, order);
    DOPPIO_CHECK(channels % group.value_or(1) == 0, channels, " channels do not divide into ",
                 *group, " groups");
    DOPPIO_CHECK(shape.ProductFrom(1) > 0, "the maps of the input ", shape, " are empty");
    for (const int i : {1, 2}) {
      ctx.SetOutput(i, DType::kFloat, {shape[0], group.value_or(channels)});
    }
  }

  // Finds the moments of each channel of each image.
  void Measure(const OpContext& ctx, int64_t count, kernels::Moments moments) const {
    const std::span<const float> x = ctx.Input<float>(0);
    const int64_t channels = Channels(ctx.InputShape(0), order);
    const int64_t pixels = std::ssize(x) / count;
    if (order == Order::kNchw || channels == 1) {
      ctx.ParallelFor(count, GrainForBytes(8 * pixels), [&](Range part) {
        kernels::RowMoments(part.Of(x, pixels).data(), part.size(), pixels,
                            moments.From(part.begin));
      });
      return;
    }
    constexpr int64_t kColumns = 16;  // A cache line.
    const int64_t strips = DivideUp(channels, kColumns);
    ctx.ParallelFor(ctx.InputShape(0)[0] * strips, GrainForBytes(8 * kColumns * pixels),
                    [&](Range part) {
                      for (int64_t i = part.begin; i < part.end; ++i) {
                        const int64_t first = i / strips * channels, column = i % strips * kColumns;
                        kernels::ColumnMoments(x.data() + first * pixels + column, pixels, channels,
                                               std::min(kColumns, channels - column),
                                               moments.From(first + column));
                      }
                    });
  }

  void Run(OpContext& ctx) const {
    const Shape& shape = ctx.InputShape(0);
    if (shape[0] == 0) return;
    const int64_t channels = Channels(shape, order), members = channels / group.value_or(channels);
    // Each channel's pivot, offset and variance are then replaced by its centre, bias and scale.
    const int64_t count = shape[0] * channels;
    const Scratch<float> tables(3 * count);
    const kernels::Moments all{tables.data(), tables.data() + count, tables.data() + 2 * count};
    Measure(ctx, count, all);
    const auto gamma = ctx.Input<float>(1), beta = ctx.Input<float>(2);
    for (int64_t g = 0; g * members < count; ++g) {
      const kernels::Moments own = all.From(g * members);
      const auto mean_of = [&](int64_t i) { return double{own.pivots[i]} + own.offsets[i]; };
      double mean = 0, variance = 0;
      for (int64_t i = 0; i < members; ++i) mean += mean_of(i);
      mean /= static_cast<double>(members);
      for (int64_t i = 0; i < members; ++i) {
        variance += own.variances[i] + (mean_of(i) - mean) * (mean_of(i) - mean);
      }
      const double inverse = 1 / std::sqrt(variance / static_cast<double>(members) + epsilon);
      for (int64_t i = 0, c = g * members % channels; i < members; ++i, ++c) {
        own.pivots[i] = static_cast<float>(mean);
        own.variances[i] = static_cast<float>(gamma[c] * inverse);
        own.offsets[i] = static_cast<float>(beta[c] - (mean - own.pivots[i]) * own.variances[i]);
      }
      if (ctx.OutputIsUsed(1)) ctx.Output<float>(1)[g] = static_cast<float>(mean);
      if (ctx.OutputIsUsed(2)) ctx.Output<float>(2)[g] = static_cast<float>(inverse);
    }
    Apply(ctx, {all.variances, all.offsets, floor, all.pivots}, channels);
  }
};

template <class Op>
void DeclareAffine(const Declaration<Op>& op) {
  op.With(TakesOrder<Op>)
      .States([](Op& self) {
        return traits::AbsorbsClamp{[&self](traits::Clamp clamp, const Node& reader) {
          float high = traits::Clamp().high;
          return clamp.high == high && traits::ClampsTo(self.floor, high).absorb(clamp, reader);
        }};
      })
      .Input("X", types::kFloat, "A batch of maps.")
      .Input("scale", types::kFloat, "A factor for each channel.")
      .Input("bias", types::kFloat, "A term for each channel.")
      .Output("Y", "The result, of X's shape.")
      .AllowInPlace("X", "Y");
}

void DeclareGroupNorm(const Declaration<GroupNorm>& op) {
  op.With(DeclareAffine<GroupNorm>)
      .Arg("epsilon", &GroupNorm::epsilon, "Added to the variance.")
      .IgnoredArg("is_test")
      .OptionalOutput("mean", "The means, with a row for each image.")
      .OptionalOutput("inv_std", "The reciprocals of the standard deviations, likewise.")
      .Traits(kFlushesSubnormals);
}

// The operator's affine form, with the Relu that it may have absorbed.
template <class Op, auto kAffineForm>
std::optional<traits::NormalizesLastAxis> LastAxisForm(const Op& op, const Node& node) {
  Op unclamped = op;
  unclamped.floor = kNoFloor;
  const std::optional<traits::Affine> affine = (unclamped.*kAffineForm)(node);
  if (!affine || op.order != Order::kNhwc) return std::nullopt;
  return {{affine->scale, affine->shift, op.floor}};
}

DOPPIO_OPERATOR(AffineChannel)
    .Doc("Scales and shifts each channel.")
    .With(DeclareAffine<AffineChannel>)
    .States([](const AffineChannel& op, const Node& node) { return op.AffineForm(node); })
    .States(LastAxisForm<AffineChannel, &AffineChannel::AffineForm>)
    .IgnoredArg("is_learnable")
    .Traits(kFlushesSubnormals);

DOPPIO_OPERATOR(SpatialBN)
    .Doc("Batch normalization: (X - mean) / sqrt(var + epsilon) * scale + bias, for each channel.")
    .With(DeclareAffine<SpatialBN>)
    .States([](const SpatialBN& op, const Node& node) { return op.NormalizingForm(node); })
    .States(LastAxisForm<SpatialBN, &SpatialBN::NormalizingForm>)
    .Arg("is_test", &SpatialBN::is_test, "Must be 1.")
    .Arg("epsilon", &SpatialBN::epsilon, "Added to the variance.")
    .IgnoredArg("momentum")
    .IgnoredArg("num_batches")
    .IgnoredArg("use_cudnn")
    .IgnoredArg("cudnn_exhaustive_search")
    .Input("mean", types::kFloat, "Each channel's mean.")
    .Input("var", types::kFloat, "Each channel's variance.")
    .Packs("scale")
    .Packs("bias")
    .Packs("mean")
    .Packs("var")
    .Traits(kFlushesSubnormals);

DOPPIO_OPERATOR_AS(GroupNorm, GroupNorm{{}, 32})
    .Doc(
        "Brings each group of an image's channels to mean 0 and variance 1, then scales and "
        "shifts each channel.")
    .With(DeclareGroupNorm)
    .Arg("group", &GroupNorm::group, "The number of groups.");

DOPPIO_OPERATOR_AS(InstanceNorm, GroupNorm{{}, std::nullopt})
    .Doc("GroupNorm with a group for each channel.")
    .With(DeclareGroupNorm);

}  // namespace
}  // namespace doppio
