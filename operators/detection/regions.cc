#include <algorithm>
#include <cmath>
#include <limits>

#include "doppio/traits.h"
#include "kernels/common/window.h"
#include "kernels/transpose/transpose.h"
#include "operators/detection/boxes.h"

namespace doppio {
namespace {

// Bounds the work along one side of a region, whatever its coordinates.
constexpr int64_t kMostSamples = 1 << 16;

// An operator that cuts each region into a grid of bins.
struct RegionGrid {
  Order order = Order::kNchw;
  float spatial_scale = 1;
  int64_t pooled_h = 1, pooled_w = 1;
  int64_t box_size = 4;

  void Validate() const {
    DOPPIO_CHECK(spatial_scale > 0, "spatial_scale must be positive but is ", spatial_scale);
    DOPPIO_CHECK(std::min(pooled_h, pooled_w) > 0 && std::max(pooled_h, pooled_w) <= kMostSamples,
                 "pooled_h and pooled_w must be between 1 and ", kMostSamples, " but are ",
                 pooled_h, " and ", pooled_w);
  }

  Shape OutputShape(const InferContext& ctx) const {
    const Shape& x = ctx.InputShape(0);
    DOPPIO_CHECK(x.rank() == 4 && std::ranges::min(SpatialDims(x, order)) > 0,
                 "expected maps with 4 dimensions and at least one pixel but got ", x);
    Rois::Check(ctx.InputShape(1), box_size);
    const int64_t rois = ctx.InputShape(1)[0];
    return order == Order::kNchw ? Shape{rois, x[1], pooled_h, pooled_w}
                                 : Shape{rois, pooled_h, pooled_w, x[3]};
  }
};

// Bilinear sampling is separable, so a bin's samples reduce to one weight for each row and column.
class AxisBins {
 public:
  // Neighbouring bins share at most two inputs.
  AxisBins(int64_t bins, int64_t size) : size_(size), starts_(bins + 1), taps_(size + 2 * bins) {}

  kernels::Bins Cut(float begin, float length, int64_t sampling_ratio) {
    const int64_t bins = std::ssize(starts_.span()) - 1;
    const float bin = length / static_cast<float>(bins);
    const float samples = sampling_ratio > 0 ? static_cast<float>(sampling_ratio) : std::ceil(bin);
    DOPPIO_CHECK(std::isfinite(begin + length) && length >= 0 &&
                     samples * static_cast<float>(bins) <= kMostSamples,
                 "cannot sample a region that starts at ", begin, " and is ", length, " long");
    count_ = 0;
    for (int64_t i = 0; i < bins; ++i) {
      starts_.data()[i] = first_ = count_;
      const float start = begin + static_cast<float>(i) * bin;
      const float end = begin + static_cast<float>(i + 1) * bin;
      for (int k = 0; k < static_cast<int>(samples); ++k) {
        // Rounding must not carry a sample into the next bin, since taps ascend.
        Sample(std::min(start + (static_cast<float>(k) + 0.5F) * bin / samples, end), 1 / samples);
      }
    }
    starts_.data()[bins] = count_;
    return {starts_.span(), taps_.data()};
  }

 private:
  void Sample(double place, float weight) {
    if (place < -1 || place > static_cast<double>(size_)) return;
    place = std::clamp(place, 0.0, static_cast<double>(size_ - 1));
    const auto below = static_cast<int64_t>(place);
    const auto fraction = static_cast<float>(place - static_cast<double>(below));
    Add(below, (1 - fraction) * weight);
    if (fraction > 0) Add(below + 1, fraction * weight);
  }

  void Add(int64_t index, float weight) {
    kernels::Tap* const taps = taps_.data();
    for (int64_t i = count_ - 1; i >= first_ && taps[i].index >= index; --i) {
      if (taps[i].index != index) continue;
      taps[i].weight += weight;
      return;
    }
    taps[count_++] = {index, weight};
  }

  int64_t size_, first_ = 0, count_ = 0;
  Scratch<int64_t> starts_;
  Scratch<kernels::Tap> taps_;
};

struct RoIAlign : RegionGrid {
  int64_t sampling_ratio = -1;
  bool aligned = false;

  void Infer(InferContext& ctx) const { ctx.SetOutput(0, DType::kFloat, OutputShape(ctx)); }

  // Calls `sample(region, input offset, output offset)` for each region.
  template <class F>
  void ForEachRegion(const OpContext& ctx, const F& sample) const {
    if (ctx.OutputShape(0).size() == 0) return;
    const Shape& x = ctx.InputShape(0);
    const int64_t height = SpatialDims(x, order)[0], width = SpatialDims(x, order)[1];
    const int64_t outputs = ctx.OutputShape(0).ProductFrom(1);
    const Rois rois(ctx.Input(1));
    const auto cut = [&](AxisBins& axis, float low, float high) {
      const float shift = aligned ? 0.5F : 0, begin = low * spatial_scale - shift;
      const float length = high * spatial_scale - shift - begin;
      return axis.Cut(begin, aligned ? length : std::max(length, 1.0F), sampling_ratio);
    };
    ctx.ParallelFor(rois.count(), GrainForBytes(16 * outputs), [&](Range part) {
      AxisBins rows(pooled_h, height);
      AxisBins columns(pooled_w, width);
      for (int64_t i = part.begin; i < part.end; ++i) {
        const Box box = rois.box(i);
        const int64_t input = rois.image(i, x[0]) * x.ProductFrom(1);
        sample(kernels::Region{cut(rows, box.y1, box.y2), cut(columns, box.x1, box.x2), height,
                               width, Channels(x, order)},
               input, i * outputs);
      }
    });
  }

  void Run(OpContext& ctx) const {
    const float* x = ctx.Input<float>(0).data();
    float* y = ctx.Output<float>(0).data();
    ForEachRegion(ctx, [&](const kernels::Region& region, int64_t input, int64_t output) {
      if (order == Order::kNhwc) return kernels::SampleInterleaved(x + input, region, y + output);
      const Scratch<float> lines(pooled_h * (region.width + kernels::kLinePadding));
      kernels::SamplePlanar(x + input, region, lines.data(), y + output);
    });
  }
};

// A rotated grid is not separable, so each bin lists its pixels, as if the map were one long row.
struct RoIAlignRotated : RoIAlign {
  void Configure(Setup&) { box_size = 5; }

  // Adds the four pixels around a point, unless it lies outside the map.
  static kernels::Tap* AddTaps(RotatedBox::Point point, int64_t height, int64_t width, float weight,
                               kernels::Tap* taps) {
    const auto bottom = static_cast<double>(height - 1), right = static_cast<double>(width - 1);
    if (!(point.y >= -1 && point.y <= bottom + 1 && point.x >= -1 && point.x <= right + 1))
      return taps;
    const double y = std::clamp(point.y, 0.0, bottom), x = std::clamp(point.x, 0.0, right);
    const auto h = static_cast<int64_t>(y), w = static_cast<int64_t>(x);
    const auto down = static_cast<float>(y - static_cast<double>(h));
    const auto across = static_cast<float>(x - static_cast<double>(w));
    const int64_t first = h * width + w, below = down > 0 ? width : 0, beside = across > 0 ? 1 : 0;
    *taps++ = {first, weight * (1 - down) * (1 - across)};
    *taps++ = {first + beside, weight * (1 - down) * across};
    *taps++ = {first + below, weight * down * (1 - across)};
    *taps++ = {first + below + beside, weight * down * across};
    return taps;
  }

  // Calls `sample(bins)` with the taps of one region.
  template <class F>
  void Cut(const float* roi, int64_t height, int64_t width, const F& sample) const {
    const float shift = aligned ? 0.5F : 0;
    float box[] = {roi[0] * spatial_scale - shift, roi[1] * spatial_scale - shift,
                   roi[2] * spatial_scale, roi[3] * spatial_scale, roi[4]};
    if (!aligned) box[2] = std::max(box[2], 1.0F), box[3] = std::max(box[3], 1.0F);
    const float bin_w = box[2] / static_cast<float>(pooled_w),
                bin_h = box[3] / static_cast<float>(pooled_h);
    const float across = sampling_ratio > 0 ? static_cast<float>(sampling_ratio) : std::ceil(bin_w);
    const float down = sampling_ratio > 0 ? static_cast<float>(sampling_ratio) : std::ceil(bin_h);
    const int64_t bins = pooled_h * pooled_w;
    DOPPIO_CHECK(box[2] >= 0 && box[3] >= 0 &&
                     std::max(across, 1.0F) * std::max(down, 1.0F) * static_cast<float>(bins) <=
                         64 * kMostSamples,
                 "cannot sample a region that is ", box[2], " wide and ", box[3], " high");
    const auto columns = static_cast<int64_t>(across), rows = static_cast<int64_t>(down);
    const Scratch<int64_t> starts(bins + 1);
    const Scratch<kernels::Tap> taps(4 * bins * rows * columns);
    const RotatedBox frame(box);
    kernels::Tap* end = taps.data();
    for (int64_t bin = 0; bin < bins; ++bin) {
      starts.data()[bin] = end - taps.data();
      const int64_t top = bin / pooled_w * rows, left = bin % pooled_w * columns;
      for (int64_t h = top; h < top + rows; ++h) {
        const double v = (static_cast<double>(h) + 0.5) * (bin_h / down) - box[3] / 2;
        for (int64_t w = left; w < left + columns; ++w) {
          const double u = (static_cast<double>(w) + 0.5) * (bin_w / across) - box[2] / 2;
          end = AddTaps(frame.At(u, v), height, width, 1 / (across * down), end);
        }
      }
    }
    starts.data()[bins] = end - taps.data();
    sample(kernels::Bins{starts.span(), taps.data()});
  }

  void Run(OpContext& ctx) const {
    if (ctx.OutputShape(0).size() == 0) return;
    const Shape& shape = ctx.InputShape(0);
    const int64_t height = SpatialDims(shape, order)[0], width = SpatialDims(shape, order)[1];
    const int64_t channels = Channels(shape, order), pixels = height * width,
                  bins = pooled_h * pooled_w;
    const Rois rois(ctx.Input(1), box_size);
    const float* x = ctx.Input<float>(0).data();
    // Planar maps are interleaved first, unless the regions read only a small part of them.
    const bool planar = order == Order::kNchw && 16 * rois.count() * bins < shape[0] * pixels;
    const bool transposes = order == Order::kNchw && !planar;
    const Scratch<float> interleaved(transposes ? shape.size() : 0);
    for (int64_t at = 0; transposes && at < shape.size(); at += channels * pixels) {
      kernels::TransposeMatrix(x + at, pixels, channels, pixels, interleaved.data() + at, channels);
    }
    if (transposes) x = interleaved.data();
    static constexpr int64_t kOneRow[] = {0, 1};
    static constexpr kernels::Tap kWholeRow{0, 1};
    ctx.ParallelFor(rois.count(), GrainForBytes(64 * bins * channels), [&](Range part) {
      const Scratch<float> sums(transposes ? bins * channels : 0);
      for (int64_t i = part.begin; i < part.end; ++i) {
        const float* const map = x + rois.image(i, shape[0]) * channels * pixels;
        float* y = ctx.Output<float>(0).data() + i * bins * channels;
        Cut(rois.values(i), height, width, [&](const kernels::Bins& cut) {
          for (int64_t k = 0; planar && k < channels * bins; ++k) {
            const float* const plane = map + k / bins * pixels;
            float sum = 0;
            for (const kernels::Tap& tap : cut[k % bins]) sum += plane[tap.index] * tap.weight;
            y[k] = sum;
          }
          if (planar) return;
          kernels::SampleInterleaved(map, {{kOneRow, &kWholeRow}, cut, 1, pixels, channels},
                                     transposes ? sums.data() : y);
          if (transposes) kernels::TransposeMatrix(sums.data(), channels, bins, channels, y, bins);
        });
      }
    });
  }
};

struct Int8RoIAlign : RoIAlign {
  float scale = 1;
  int64_t zero_point = 0;

  void Validate() const {
    RoIAlign::Validate();
    DOPPIO_CHECK(order == Order::kNhwc, "order must be NHWC");
    DOPPIO_CHECK(std::in_range<uint8_t>(zero_point),
                 "Y_zero_point must be between 0 and 255 but is ", zero_point);
  }

  void Infer(InferContext& ctx) const {
    DOPPIO_CHECK(!ctx.InputType(0).quantization.per_channel(), "expected one scale but got ",
                 ctx.InputType(0));
    ctx.SetOutput(0, DType::kUint8, OutputShape(ctx),
                  Quantization::PerTensor(scale, static_cast<int32_t>(zero_point)));
  }

  void Run(OpContext& ctx) const {
    ForEachRegion(ctx, [&](const kernels::Region& region, int64_t input, int64_t output) {
      kernels::SampleQuantized(ctx.Input<uint8_t>(0).data() + input, ctx.InputType(0).quantization,
                               region, ctx.OutputType(0).quantization,
                               ctx.Output<uint8_t>(0).data() + output);
    });
  }
};

struct RoIPool : RegionGrid {
  void Validate() const {
    RegionGrid::Validate();
    DOPPIO_CHECK(order == Order::kNchw, "order must be NCHW");
  }

  void Infer(InferContext& ctx) const {
    const Shape shape = OutputShape(ctx);
    const Shape& x = ctx.InputShape(0);
    DOPPIO_CHECK(CheckedMultiply(x[2], x[3]) <= INT32_MAX, "the maps of ", x, " are too large");
    ctx.SetOutput(0, DType::kFloat, shape);
    ctx.SetOutput(1, DType::kInt32, shape);
  }

  // The whole pixels that each bin touches.
  void Cut(float low, float high, int64_t size, std::span<Range> bins) const {
    const float first = std::round(low * spatial_scale), last = std::round(high * spatial_scale);
    DOPPIO_CHECK(std::isfinite(last - first), "cannot pool a region from ", low, " to ", high);
    const float bin = std::max(last - first + 1, 1.0F) / static_cast<float>(bins.size());
    const auto inside = [&](double offset) {
      return static_cast<int64_t>(std::clamp(first + offset, 0.0, static_cast<double>(size)));
    };
    for (size_t i = 0; i < bins.size(); ++i) {
      bins[i] = {inside(std::floor(static_cast<float>(i) * bin)),
                 inside(std::ceil(static_cast<float>(i + 1) * bin))};
    }
  }

  static std::pair<float, int64_t> Greatest(const float* plane, int64_t width, Range rows,
                                            Range columns) {
    if (rows.size() <= 0 || columns.size() <= 0) return {0.0F, -1};
    float best = std::numeric_limits<float>::lowest();
    int64_t where = -1;
    for (int64_t h = rows.begin; h < rows.end; ++h) {
      for (int64_t i = h * width + columns.begin; i < h * width + columns.end; ++i) {
        where = plane[i] > best ? i : where;
        best = std::max(best, plane[i]);
      }
    }
    return {best, where};
  }

  void Run(OpContext& ctx) const {
    const std::span<float> y = ctx.Output<float>(0);
    if (y.empty()) return;
    int32_t* const places = ctx.OutputIsUsed(1) ? ctx.Output<int32_t>(1).data() : nullptr;
    const Shape& x = ctx.InputShape(0);
    const int64_t outputs = ctx.OutputShape(0).ProductFrom(1);
    const Rois rois(ctx.Input(1));
    ctx.ParallelFor(rois.count(), GrainForBytes(64 * outputs), [&](Range part) {
      const Scratch<Range> rows(pooled_h), columns(pooled_w);
      for (int64_t i = part.begin, out = i * outputs; i < part.end; ++i) {
        Cut(rois.box(i).y1, rois.box(i).y2, x[2], rows.span());
        Cut(rois.box(i).x1, rois.box(i).x2, x[3], columns.span());
        const float* plane = ctx.Input<float>(0).data() + rois.image(i, x[0]) * x.ProductFrom(1);
        for (int64_t c = 0; c < x[1]; ++c, plane += x[2] * x[3]) {
          for (const Range row : rows.span()) {
            for (const Range column : columns.span()) {
              const auto [value, where] = Greatest(plane, x[3], row, column);
              if (places != nullptr) places[out] = static_cast<int32_t>(where);
              y[out++] = value;
            }
          }
        }
      }
    });
  }
};

template <class Op>
void DeclareGrid(const Declaration<Op>& op, TypeSet maps) {
  op.With(DeclareOrder<Op>)
      .Arg("spatial_scale", &RegionGrid::spatial_scale, "The map's size over the image's.")
      .Arg("pooled_h", &RegionGrid::pooled_h, "The number of bins from top to bottom.")
      .Arg("pooled_w", &RegionGrid::pooled_w, "The number of bins from left to right.")
      .Input("X", maps, "A batch of maps, with 4 dimensions.")
      .Input("rois", types::kFloat, "A box in each row, perhaps after the index of its image.")
      .Output("Y", "A map of bins for each region.");
}

template <class Op>
void DeclareAlign(const Declaration<Op>& op) {
  DeclareGrid(op, std::is_same_v<Op, Int8RoIAlign> ? types::kQuantizedUint8 : types::kFloat);
  op.States([](Op& self) { return traits::InOrder(self.order); })
      .Arg("sampling_ratio", &RoIAlign::sampling_ratio,
           "Samples along each side of a bin. Unless positive, the bin's length rounded up.")
      .Arg("aligned", &RoIAlign::aligned,
           "Shifts regions back by half a pixel, and lets them be smaller than one.");
}

DOPPIO_OPERATOR(RoIAlign)
    .Doc("Cuts each region into bins, and averages bilinear samples of the map in each.")
    .With(DeclareAlign<RoIAlign>);

DOPPIO_OPERATOR(RoIAlignRotated)
    .Doc("RoIAlign for rotated regions.")
    .Doc(kRotatedDoc)
    .With(DeclareAlign<RoIAlignRotated>);

DOPPIO_OPERATOR_AS(Int8RoIAlign, Int8RoIAlign{{{Order::kNhwc}}})
    .Doc("RoIAlign for quantized maps. It samples in floating point and rounds once.")
    .With(DeclareAlign<Int8RoIAlign>)
    .Arg("Y_scale", &Int8RoIAlign::scale, "The output's scale.")
    .Arg("Y_zero_point", &Int8RoIAlign::zero_point, "The output's zero point.");

DOPPIO_OPERATOR(RoIPool)
    .Doc("Cuts each region into bins of whole pixels, and takes the greatest value in each, or 0.")
    .AlsoNamed("RoIPoolF")
    .With([](const Declaration<RoIPool>& op) { DeclareGrid(op, types::kFloat); })
    .IgnoredArg("is_test")
    .IgnoredArg("sampling_ratio")
    .OptionalOutput("argmaxes", "The index of each greatest value in its plane, or -1.");

}  // namespace
}  // namespace doppio
