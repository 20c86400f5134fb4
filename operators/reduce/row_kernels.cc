#include "doppio/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operators/reduce/row_kernels.cc"
#include <hwy/foreach_target.h>

#include <cmath>

#include "operators/common/math-inl.h"
#include "operators/reduce/kernels.h"
#include "operators/reduce/row_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

// Short rows are taken in blocks that stay in the first cache, so that exp works on whole vectors.
void SoftmaxRows(std::span<const float> x, int64_t width, float* y) {
  constexpr size_t kBlockValues = 2048;
  const size_t n = width;
  const size_t block = x.size() <= kBlockValues ? x.size() : (kBlockValues / n + 1) * n;
  for (size_t begin = 0; begin < x.size(); begin += block) {
    const size_t end = std::min(begin + block, x.size());
    WithVectorFor<float>(n, [=](auto d) HWY_ATTR {
      for (size_t at = begin; at < end; at += n) {
        const auto top = hn::Set(d, FoldRow<Selecting<true, false>>(d, n, Itself(), &x[at]));
        MapRow(d, n, y + at, [&](auto v) HWY_ATTR { return hn::Sub(v, top); }, &x[at]);
      }
    });
    const auto exp = [](auto d, auto v) HWY_ATTR { return ExpOfBounded(d, v); };
    Map(std::span(y + begin, y + end), Stores::kCached, exp, y + begin);
    WithVectorFor<float>(n, [=](auto d) HWY_ATTR {
      for (size_t at = begin; at < end; at += n) {
        const auto scale = hn::Set(d, 1 / FoldRow<Summing>(d, n, Itself(), y + at));
        MapRow(d, n, y + at, [&](auto v) HWY_ATTR { return hn::Mul(v, scale); }, y + at);
      }
    });
  }
}

void ScaleColumns(std::span<const float> x, int64_t width, const float* scale, const float* bias,
                  float* y) {
  WithVectorFor<float>(width, [=](auto d) HWY_ATTR {
    const auto affine = [](auto v, auto a, auto b) HWY_ATTR { return hn::MulAdd(v, a, b); };
    for (size_t at = 0; at < x.size(); at += width) {
      MapRow(d, width, y + at, affine, &x[at], scale, bias);
    }
  });
}

void NormalizeRows(std::span<const float> x, int64_t width, const RowNorm& norm, float* y) {
  const float share = 1 / static_cast<float>(width);
  WithVectorFor<float>(width, [=](auto d) HWY_ATTR {
    for (size_t row = 0, at = 0; at < x.size(); ++row, at += width) {
      float mean = 0;
      if (norm.means != nullptr) {
        mean = FoldRow<Summing>(d, width, Itself(), &x[at]) / static_cast<float>(width);
        norm.means[row] = mean;
      }
      const auto centred = [&](auto v) HWY_ATTR { return hn::Sub(v, hn::Set(d, mean)); };
      const auto square = [&](auto v) HWY_ATTR { return Squared()(centred(v)); };
      const float deviation =
          std::sqrt(FoldRow<Summing>(d, width, square, &x[at]) * share + norm.epsilon);
      const float inverse = 1 / deviation;
      norm.deviations[row] = norm.means != nullptr ? deviation : inverse;

      const auto plain = [&](auto v) HWY_ATTR { return hn::Mul(centred(v), hn::Set(d, inverse)); };
      const auto affine = [&](auto v, auto gamma, auto beta)
                              HWY_ATTR { return hn::MulAdd(plain(v), gamma, beta); };
      if (norm.gamma == nullptr) {
        MapRow(d, width, y + at, plain, &x[at]);
      } else {
        MapRow(d, width, y + at, affine, &x[at], norm.gamma, norm.beta);
      }
    }
  });
}

template <class D>
HWY_INLINE float CompareRow(D d, Distance distance, const float* a, const float* b, size_t n) {
  const auto sum = [&](auto term) HWY_ATTR { return FoldRow<Summing>(d, n, term, a, b); };
  if (distance == Distance::kL1) {
    return sum([](auto u, auto v) HWY_ATTR { return hn::Abs(hn::Sub(u, v)); });
  }
  if (distance == Distance::kHalfSquaredL2) {
    return 0.5f * sum([](auto u, auto v) HWY_ATTR { return Squared()(hn::Sub(u, v)); });
  }
  const float dot = sum([](auto u, auto v) HWY_ATTR { return hn::Mul(u, v); });
  if (distance == Distance::kDot) return dot;
  return Cosine(dot, FoldRow<Summing>(d, n, Squared(), a), FoldRow<Summing>(d, n, Squared(), b));
}

void CompareRows(Distance distance, const float* a, const float* b, int64_t width,
                 std::span<float> y) {
  WithVectorFor<float>(width, [=](auto d) HWY_ATTR {
    for (size_t row = 0; row < y.size(); ++row) {
      y[row] = CompareRow(d, distance, a + row * width, b + row * width, width);
    }
  });
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(SoftmaxRows);
void SoftmaxRows(std::span<const float> x, int64_t width, float* y) {
  HWY_DYNAMIC_DISPATCH(SoftmaxRows)(x, width, y);
}

HWY_EXPORT(ScaleColumns);
void ScaleColumns(std::span<const float> x, int64_t width, const float* scale, const float* bias,
                  float* y) {
  HWY_DYNAMIC_DISPATCH(ScaleColumns)(x, width, scale, bias, y);
}

HWY_EXPORT(NormalizeRows);
void NormalizeRows(std::span<const float> x, int64_t width, const RowNorm& norm, float* y) {
  HWY_DYNAMIC_DISPATCH(NormalizeRows)(x, width, norm, y);
}

HWY_EXPORT(CompareRows);
void CompareRows(Distance distance, const float* a, const float* b, int64_t width,
                 std::span<float> y) {
  HWY_DYNAMIC_DISPATCH(CompareRows)(distance, a, b, width, y);
}

}  // namespace doppio::kernels
#endif
