#include <cmath>

#include "doppio/traits.h"
#include "kernels/common/extremes.h"
#include "kernels/common/pieces.h"
#include "operators/quantize/quantize.h"

namespace doppio {
namespace {

// The extremes of each channel, which begin as [0, 0].
class ChannelExtremes {
 public:
  // Of a tensor seen as [outer, channels, run].
  ChannelExtremes(std::span<const float> x, size_t channels, size_t run)
      : x_(x), channels_(channels), run_(run) {}

  // `found` has the lows of all channels, and then the highs.
  void TakeIn(Range elements, float* found) const {
    PieceReader reader(std::as_bytes(x_));
    const auto end = static_cast<size_t>(elements.end);
    for (auto at = static_cast<size_t>(elements.begin); at < end;) {
      const size_t channel = at / run_ % channels_;
      float* const lows = found + channel;
      float* const highs = lows + channels_;
      if (run_ == 1) {
        const size_t count = std::min(channels_ - channel, end - at);
        kernels::TakeInExtremes(x_.subspan(at, count), lows, highs);
        at += count;
        continue;
      }
      // Whole runs of neighbouring channels, or a piece of one run.
      const size_t most = std::min(end - at, PieceReader::kMostBytes / sizeof(float));
      const size_t width = std::min(run_ - at % run_, most);
      const size_t rows = width < run_ ? 1 : std::min({kBatch, channels_ - channel, most / run_});
      float row_lows[kBatch], row_highs[kBatch];
      kernels::RowExtremes(reader.Read<float>(at * sizeof(float), rows * width * sizeof(float)),
                           rows, width, row_lows, row_highs);
      kernels::TakeInExtremes({row_lows, rows}, lows, highs);
      kernels::TakeInExtremes({row_highs, rows}, lows, highs);
      at += rows * width;
    }
  }

 private:
  static constexpr size_t kBatch = 4 * kernels::kExtremesBatch;

  std::span<const float> x_;
  size_t channels_, run_;
};

struct ChooseQuantizationParams {
  static constexpr int64_t kWideRow = 256;

  QuantizedRange integers;
  std::optional<int64_t> axis;
  bool symmetric = false;

  void Validate() const {
    integers.Validate();
    const IntegerRange range = integers.range();
    const int64_t least = symmetric ? 2 : 1;
    DOPPIO_CHECK(range.high - range.low >= least, "expected quant_max to exceed quant_min by ",
                 least, " or more but got ", range.high, " and ", range.low);
  }

  void Infer(InferContext& ctx) const {
    const Shape& x = ctx.InputShape(0);
    const Shape shape{axis ? x[x.Axis(*axis)] : 1};
    ctx.SetOutput(0, DType::kFloat, shape);
    ctx.SetOutput(1, DType::kInt32, shape);
  }

  void Run(OpContext& ctx) const {
    const std::span<const float> x = ctx.Input<float>(0);
    const std::span<float> scales = ctx.Output<float>(0);
    const std::span<int32_t> zero_points = ctx.Output<int32_t>(1);
    const size_t channels = scales.size();
    const Shape& shape = ctx.InputShape(0);
    const int64_t run = shape.ProductFrom(axis && channels > 1 ? shape.Axis(*axis) + 1 : 0);
    // On the last axis, few channels would not fill vectors, so several rows are taken as one.
    const int64_t size = std::ssize(x);
    const size_t copies =
        run == 1 && size > 16 * kWideRow ? DivideUp(kWideRow, std::ssize(scales)) : 1;
    const size_t columns = copies * channels;
    const ChannelExtremes extremes(x, columns, static_cast<size_t>(run));

    // Each thread scans a share into extremes of its own, which are then joined in the first's.
    const int64_t stride = RoundUp(2 * static_cast<int64_t>(columns), 16);
    const int64_t shares = std::clamp<int64_t>(size / GrainForBytes(4), 1, ctx.threads());
    const int64_t share = DivideUp(size, shares);
    const Scratch<float> found(shares * stride);
    std::fill(found.span().begin(), found.span().end(), 0.0f);
    ctx.ParallelFor(shares, 1, [&](Range part) {
      extremes.TakeIn({part.begin * share, std::min(part.end * share, size)},
                      found.data() + part.begin * stride);
    });
    float* const lows = found.data();
    float* const highs = lows + columns;
    for (int64_t i = 0; i < shares; ++i) {
      for (size_t copy = i == 0 ? 1 : 0; copy < copies; ++copy) {
        kernels::TakeInExtremes({lows + i * stride + copy * channels, channels}, lows, highs);
        kernels::TakeInExtremes({highs + i * stride + copy * channels, channels}, lows, highs);
      }
    }

    for (size_t c = 0; c < channels; ++c) {
      DOPPIO_CHECK(std::isfinite(lows[c]) && std::isfinite(highs[c]), "expected finite values but ",
                   axis ? Text("channel ", c, " of ") : "", Quoted(ctx.InputName(0)), " has ",
                   std::isfinite(lows[c]) ? highs[c] : lows[c]);
      Choose(lows[c], highs[c], scales[c], zero_points[c]);
    }
  }

  void Choose(double low, double high, float& scale, int32_t& zero_point) const {
    const IntegerRange range = integers.range();
    const int64_t steps = range.high - range.low;
    const int64_t middle = range.high - steps / 2;
    const double exact = symmetric ? std::max(-low, high) / static_cast<double>(range.high - middle)
                                   : (high - low) / static_cast<double>(steps);
    // The scale's reciprocal must be finite too.
    scale = exact == 0
                ? 1.0f
                : static_cast<float>(std::clamp<double>(exact, std::numeric_limits<float>::min(),
                                                        std::numeric_limits<float>::max()));
    const double affine = static_cast<double>(range.low) - std::nearbyint(low / scale);
    zero_point = static_cast<int32_t>(symmetric ? middle : range.Truncate(affine));
  }
};

DOPPIO_OPERATOR(ChooseQuantizationParams)
    .Doc(
        "Chooses the scales and zero points that cover the values of X, and 0, with the integers "
        "from quant_min to quant_max. Its outputs are the inputs of QuantizePerTensor or "
        "QuantizePerChannel. Zeros alone get the scale 1. NaN and infinities are errors.")
    .Traits(kNative)
    .Arg("axis", &ChooseQuantizationParams::axis,
         "The axis of the channels. Without it, one pair serves the tensor.")
    .Arg("symmetric", &ChooseQuantizationParams::symmetric,
         "Puts the zero point in the middle: 0 for int8, 128 for uint8.")
    .With(&ChooseQuantizationParams::integers, QuantizedRange::Declare)
    .Input("X", types::kFloat, "A tensor of any shape.")
    .Output("scales", "A float vector, with one element or one for each channel.")
    .Output("zero_points", "An int32 vector of the same size.")
    .States([](const ChooseQuantizationParams& op) {
      return op.axis ? std::nullopt : std::optional(traits::ChannelsLast{.outputs = 0});
    });

}  // namespace
}  // namespace doppio
