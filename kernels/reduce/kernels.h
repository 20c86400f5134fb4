#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "doppio/detail/dtype.h"

namespace doppio {

// A tensor seen as [outer, n, inner], for work along the middle axis.
struct Extent {
  int64_t outer = 1, n = 1, inner = 1;
};

// Magnitudes are for float only, and squares for float and double.
enum class Reduction : uint8_t { kSum, kMax, kMin, kSumOfMagnitudes, kSumOfSquares };

enum class Distance : uint8_t { kDot, kL1, kHalfSquaredL2, kCosine };

// In a cosine, a row's dot product with itself counts as at least this.
inline constexpr float kLeastSquaredNorm = 1e-12f;

// Every kernel here needs all its sizes to be positive.
namespace kernels {

// Reduces the first `columns` of the inner ones into y[outer, inner].
using Reducer = void (*)(const std::byte* x, const Extent& extent, int64_t columns, std::byte* y);
// For float, double, int32 and int64. Integer sums wrap, and NaN is both largest and smallest.
Reducer ReducerFor(DType dtype, Reduction reduction);

// The largest or the sum of the first lengths[c] values in each column c: -inf or 0 for none.
void ReduceColumnPrefixes(bool largest, const float* x, int64_t stride,
                          std::span<const int32_t> lengths, float* y);

// y /= divisor.
void DivideInPlace(std::span<float> y, float divisor);
// y = max(sqrt(y), floor), where NaN stays NaN.
void RootInPlace(std::span<float> y, float floor);

// y[o, i, c] = x[o, i, c] / norms[o, c], or 0 where the norm is 0.
void DivideByNorms(const float* x, const Extent& extent, const float* norms, float* y);

// The first position of the largest or the smallest value, for the first `columns` of the inner
// ones. NaN counts only in position 0, where it wins. Unless `inner` is 1, n must fit an int32.
void FindExtremes(const float* x, const Extent& extent, int64_t columns, bool largest, int64_t* y);

// The rest take `x` as rows of `width` values, and `y` may be `x`.

void SoftmaxRows(std::span<const float> x, int64_t width, float* y);

// y = x * scale + bias, with a scale and a bias for each column.
void ScaleColumns(std::span<const float> x, int64_t width, const float* scale, const float* bias,
                  float* y);

// y = (x - mean) / deviation * gamma + beta.
struct RowNorm {
  float epsilon = 0;
  const float* gamma = nullptr;  // Both or neither.
  const float* beta = nullptr;
  // One for each row. Without `means`, rows are not centred, and the deviations are inverted.
  float* means = nullptr;
  float* deviations = nullptr;
};
void NormalizeRows(std::span<const float> x, int64_t width, const RowNorm& norm, float* y);

// One result for each pair of rows.
void CompareRows(Distance distance, const float* a, const float* b, int64_t width,
                 std::span<float> y);

}  // namespace kernels
}  // namespace doppio
