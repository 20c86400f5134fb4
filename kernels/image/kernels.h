#pragma once

#include <cstdint>
#include <span>

namespace doppio::kernels {

// y = max((x - centre) * scale + bias, floor), which keeps NaN. `y` may be `x`.
struct ChannelAffineMap {
  const float* scale;
  const float* bias;
  float floor;
  const float* centre = nullptr;  // Null stands for zeros.

  ChannelAffineMap From(int64_t entry) const {
    return {scale + entry, bias + entry, floor, centre != nullptr ? centre + entry : nullptr};
  }
};
// Over rows of `channels` values, with a scale and bias for each column.
void AffineColumns(const float* x, const ChannelAffineMap& affine, int64_t channels,
                   std::span<float> y);
// Over rows of `size` values, with a scale and bias for each row.
void AffineRows(const float* x, const ChannelAffineMap& affine, int64_t size, std::span<float> y);

// Each mean is given as a pivot, which is one of the values, plus an offset. So that of equal
// values is exact, and a large common part costs no precision.
struct Moments {
  float *pivots, *offsets, *variances;

  Moments From(int64_t entry) const { return {pivots + entry, offsets + entry, variances + entry}; }
};
// Of each of the first columns of a matrix, or of each of its rows.
void ColumnMoments(const float* x, int64_t rows, int64_t stride, int64_t columns, Moments moments);
void RowMoments(const float* x, int64_t rows, int64_t size, Moments moments);

// scale = bias + alpha * (the sum of squares over a window), and y = x * scale^-beta. The window of
// element i is `taps` values, `step` apart, from `window[i]` on. `scale` may be null.
struct Response {
  float bias, alpha, beta;
  int64_t taps, step;
};
void NormalizeResponse(const float* x, const float* window, const Response& response, float* scale,
                       std::span<float> y);

// y = |x|^exponent. `y` may be `x`.
void PowerOfMagnitudes(const float* x, float exponent, std::span<float> y);

// Row i of `y` lies the share t[i] of the way from row index[i] - first of `x` to the next row, if
// there is one. Rows have `width` values.
void BlendRows(std::span<const float> x, int64_t width, std::span<const int32_t> index,
               int32_t first, const float* t, float* y);
// The same between the values of each row. The indices ascend.
void BlendNeighbours(std::span<const float> x, int64_t width, std::span<const int32_t> index,
                     const float* t, float* y);
// Makes each value of rows of `width` a square of four.
void DoubleRows(std::span<const float> x, int64_t width, float* y);

// y = (that byte of each 4-byte pixel) - mean + noise.
void UnpackColor(const uint8_t* pixels, int color, float mean, const float* noise,
                 std::span<float> y);
// Makes opaque pixels from three planes that lie `step` apart, after adding their means.
void PackColors(const float* x, int64_t step, const float* means, std::span<uint8_t> pixels);

}  // namespace doppio::kernels
