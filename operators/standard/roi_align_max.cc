#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "operators/detection/boxes.h"

namespace doppio {
namespace {

// Bounds the work along one side of a region, whatever its coordinates.
constexpr int64_t kMostSamples = 1 << 12;

// The two pixels around a sample along one axis. Both weights are 0 outside the map.
struct Sample {
  std::array<int64_t, 2> pixels{};
  std::array<float, 2> weights{};
};

struct RoIAlignMax {
  float spatial_scale = 1;
  int64_t pooled_h = 1, pooled_w = 1, sampling_ratio = 0;
  bool aligned = false;

  void Validate() const {
    DOPPIO_CHECK(std::min(pooled_h, pooled_w) > 0 && std::max(pooled_h, pooled_w) <= kMostSamples,
                 "pooled_h and pooled_w must be between 1 and ", kMostSamples);
  }

  void Infer(InferContext& ctx) const {
    const Shape& x = ctx.InputShape(0);
    DOPPIO_CHECK(x.rank() == 4 && x[2] > 0 && x[3] > 0, "expected maps [N, C, H, W] but got ", x);
    Rois::Check(ctx.InputShape(1));
    ctx.SetOutput(0, DType::kFloat, {ctx.InputShape(1)[0], x[1], pooled_h, pooled_w});
  }

  // Writes the samples of each bin in turn, and returns how many one bin has.
  int64_t Cut(float low, float high, int64_t bins, int64_t size, Sample* samples) const {
    const float begin = low * spatial_scale - (aligned ? 0.5F : 0),
                span = (high - low) * spatial_scale;
    const float bin = (aligned ? span : std::max(span, 1.0F)) / static_cast<float>(bins);
    const float count = sampling_ratio > 0 ? static_cast<float>(sampling_ratio) : std::ceil(bin);
    DOPPIO_CHECK(
        std::isfinite(begin + span) && bin >= 0 && count * static_cast<float>(bins) <= kMostSamples,
        "cannot sample a region from ", low, " to ", high);
    for (int64_t i = 0; i < bins * static_cast<int64_t>(count); ++i) {
      const double place = begin + (static_cast<double>(i) + 0.5) * bin / count;
      const double inside = std::clamp(place, 0.0, static_cast<double>(size - 1));
      const auto pixel = static_cast<int64_t>(inside);
      const auto share = static_cast<float>(inside - static_cast<double>(pixel));
      samples[i] = {{pixel, std::min(pixel + 1, size - 1)}, {1 - share, share}};
      if (place < -1 || place > static_cast<double>(size)) samples[i].weights = {};
    }
    return static_cast<int64_t>(count);
  }

  static float Greatest(const float* map, int64_t width, std::span<const Sample> rows,
                        std::span<const Sample> columns) {
    float best = rows.empty() || columns.empty() ? 0 : -std::numeric_limits<float>::infinity();
    for (const Sample& row : rows) {
      for (const Sample& column : columns) {
        for (size_t i = 0; i < 4; ++i) {
          best = std::max(best, row.weights[i / 2] * column.weights[i % 2] *
                                    map[row.pixels[i / 2] * width + column.pixels[i % 2]]);
        }
      }
    }
    return best;
  }

  void Run(OpContext& ctx) const {
    const Shape& x = ctx.InputShape(0);
    const Rois rois(ctx.Input(1));
    ctx.ParallelFor(rois.count(), 1, [&](Range part) {
      const Scratch<Sample> rows(kMostSamples), columns(kMostSamples);
      float* y = part.Of(ctx.Output<float>(0), ctx.OutputShape(0).ProductFrom(1)).data();
      for (int64_t i = part.begin; i < part.end; ++i) {
        const Box box = rois.box(i);
        const int64_t down = Cut(box.y1, box.y2, pooled_h, x[2], rows.data());
        const int64_t across = Cut(box.x1, box.x2, pooled_w, x[3], columns.data());
        const float* map = ctx.Input<float>(0).data() + rois.image(i, x[0]) * x.ProductFrom(1);
        for (int64_t c = 0; c < x[1]; ++c, map += x[2] * x[3]) {
          for (int64_t bin = 0; bin < pooled_h * pooled_w; ++bin) {
            *y++ = Greatest(map, x[3], rows.span().subspan(bin / pooled_w * down, down),
                            columns.span().subspan(bin % pooled_w * across, across));
          }
        }
      }
    });
  }
};

DOPPIO_OPERATOR(RoIAlignMax)
    .Doc("ONNX's RoiAlign in its mode max. It takes RoIAlign's samples, but each bin gives the")
    .Doc("greatest of their four weighted pixels, and not the mean of their sums.")
    .Traits(kNative)
    .Arg("spatial_scale", &RoIAlignMax::spatial_scale, "The map's size over the image's.")
    .Arg("pooled_h", &RoIAlignMax::pooled_h, "The number of bins from top to bottom.")
    .Arg("pooled_w", &RoIAlignMax::pooled_w, "The number of bins from left to right.")
    .Arg("sampling_ratio", &RoIAlignMax::sampling_ratio, "As for RoIAlign.")
    .Arg("aligned", &RoIAlignMax::aligned, "As for RoIAlign.")
    .Input("X", types::kFloat, "[N, C, H, W].")
    .Input("rois", types::kFloat, "[R, 5]: rows of (image, x1, y1, x2, y2).")
    .Output("Y", "A map of bins for each region.");

}  // namespace
}  // namespace doppio
