#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "kernels/common/window.h"
#include "kernels/conv/filter.h"

// Float convolutions. An algorithm is chosen for each shape by its estimated time, and works in one
// order of the channels. Maps in the other order are transposed in bands that stay in the cache.

namespace doppio {

struct ConvShape {
  int64_t batch = 0;
  FilterShape filter;
  WindowGeometry geometry;

  int64_t in_channels() const { return filter.groups * filter.inputs; }
  int64_t out_channels() const { return filter.groups * filter.outputs; }
  int64_t out_pixels() const { return batch * geometry.output_size(); }
  Shape OutputShape(Order order) const {
    return geometry.OutputShape(batch, out_channels(), order);
  }
  // The outermost spatial axis, which bands are cut along. A position on it is called a row.
  const WindowAxis& outer() const { return geometry.axes[kMaxSpatialRank - geometry.rank]; }
};

// What the choice of an algorithm depends on, besides the shape.
struct ConvSetting {
  Order x_order = Order::kNhwc, y_order = Order::kNhwc;
  // The size of the net's constants, which tells what cache the weights will come from. It is 0 if
  // the weights may change, and then are not worth transforming.
  int64_t constant_bytes = 0;
};

struct ConvAlgorithm;

struct ConvPlan {
  const ConvAlgorithm* algorithm = nullptr;
  int variant = 0;  // Its meaning is up to the algorithm.
  double cycles = std::numeric_limits<double>::infinity();
  int64_t row_unit = 1;    // A band begins at a multiple of this row.
  int64_t extra_taps = 0;  // So many rows past a window's end are read, to no effect but rounding.
  int64_t least_pixels = 1;  // The fewest outputs that are worth one pass over the weights.
};

ConvPlan PlanConvolution(const ConvShape& shape, const ConvSetting& setting);

// A batch of feature maps. In NCHW its channels lie `stride` apart, and in NHWC its pixels.
struct ConvInput {
  const float* data = nullptr;
  Order order = Order::kNhwc;
  int64_t stride = 0;
  // If there is a scale, the convolution is of Limit(x * scale + shift). That needs NHWC.
  const float *scale = nullptr, *shift = nullptr;
  Bounds bounds{};
  // With a scale, the channels may come from several dense maps in the place of `data`.
  struct Part {
    const float* data;
    int64_t channels;
  };
  std::span<const Part> parts{};
  int64_t first_pixel = 0;  // Of the parts.

  static ConvInput Dense(const float* data, Order order, int64_t channels, int64_t pixels) {
    return {data, order, order == Order::kNchw ? pixels : channels};
  }
};

// In NCHW each channel of each image is a row of `to`, and in NHWC each pixel.
struct ConvOutput {
  Order order = Order::kNhwc;
  kernels::Destination to;
};

struct ConvLayer {
  ConvShape shape;
  ConvPlan plan;
  const FloatFilter* filter = nullptr;
  int64_t first_group = 0;  // Of the filter. Only a plan that works in NCHW can start past 0.

  // The order that the plan computes in.
  Order order() const;
  // The rows of the input that those of the output need.
  Range InputRows(Range rows) const;
  // The layer that computes those rows of `images` images from InputRows(rows).
  ConvLayer Band(int64_t images, Range rows) const;
  // The maps from a row of an image on.
  ConvInput InputAt(ConvInput x, int64_t image, int64_t row) const;
  ConvOutput OutputAt(const ConvOutput& y, int64_t image, int64_t row) const;
};

// Runs on the threads of `ctx` or, if that is null, on this one. The maps do not
// overlap, `y` is not empty, and `x` is dense but for the stride of its channels in NCHW.
void Convolve(const WorkContext* ctx, const ConvLayer& layer, const ConvInput& x,
              const ConvOutput& y);

// Copies `batch` maps into the other order. The strides are as in ConvInput.
void ChangeOrder(const WorkContext* ctx, const ConvInput& from, int64_t batch, int64_t channels,
                 int64_t pixels, float* to, int64_t to_stride);

}  // namespace doppio
