#pragma once

#include <cstdint>
#include <span>

#include "kernels/gemm/kernels.h"

namespace doppio::kernels {

// to[r * width + c] = from[r * from_stride + c] * scale[c]; `width` is 1 or whole vectors.
void ScaleRows(const float* from, int64_t from_stride, int64_t rows, int64_t width,
               const float* scale, float* to);

// Row r of `to` is the sum of an optional bias and the `size` values at each from + r * step +
// offsets[i].
void SumRows(const float* from, int64_t step, std::span<const int64_t> offsets, const float* bias,
             int64_t rows, int64_t size, const Destination& to);

// Neighbouring pixels of a depthwise convolution, whose windows have the same taps inside the map.
struct DepthwiseRun {
  struct Tap {
    int64_t offset;  // In `x`, for the first pixel.
    int64_t index;   // In the window.
  };

  const float* x = nullptr;
  int64_t pixels = 0, x_step = 0, channels = 0;
  std::span<const Tap> taps{};
  const float* weights = nullptr;  // For each vector of channels, one vector for each of its taps.
  int64_t window_size = 0;
  const float* bias = nullptr;  // Optional; whole vectors.
  Destination to{};
};
void ConvolveDepthwiseRun(const DepthwiseRun& run);

// One output line of a depthwise 3x3 convolution without dilation along the line.
struct DepthwiseLine {
  const float* lines[3] = {};  // Of `inputs` pixels each.
  int64_t inputs = 0, outputs = 0;
  int64_t stride = 1, pad = 0;  // The stride is 1 or 2.
  int64_t channels = 0;
  const float* weights = nullptr;  // As in DepthwiseRun.
  const float* bias = nullptr;
  Destination to{};
};
void ConvolveDepthwiseLine(const DepthwiseLine& line);

// Winograd's transforms for square tiles of 2 or 4 outputs a side. They lead to and from
// (tile + 2)^2 planes, which lie `plane_stride` apart.

// From 9 planes of `size` weights, which are whole vectors, to planes of the same size.
void TransformWinogradWeights(int tile, const float* from, int64_t size, float* to);
// From the (tile + 2)^2 pixels of a tile's input, which have at least a vector of channels.
void TransformWinogradInput(int tile, const float* const* pixels, int64_t channels, float* to,
                            int64_t plane_stride);

// The part of a tile that lies inside the output map.
struct WinogradOutput {
  int64_t height = 0, width = 0;
  int64_t map_width = 0;
  int64_t channels = 0;         // Whole vectors.
  const float* bias = nullptr;  // Optional.
  Destination to{};             // From the tile's first pixel on.
};
void TransformWinogradOutput(int tile, const float* from, int64_t plane_stride,
                             const WinogradOutput& output);

}  // namespace doppio::kernels
