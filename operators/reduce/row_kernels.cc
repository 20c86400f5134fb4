#include "doppio/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operators/reduce/row_kernels.cc"
#include <hwy/foreach_target.h>

#include "operators/common/math-inl.h"
#include "operators/reduce/kernels.h"
#include "operators/reduce/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

// Short rows are taken in blocks that stay in the first cache, so that exp works on whole vectors.
void SoftmaxRows(std::span<const float> x, int64_t width, float* y) {
  constexpr size_t kBlockValues = 2048;
  const size_t n = width, count = x.size() / n;
  const size_t block = x.size() <= kBlockValues ? count : kBlockValues / n + 1;
  for (size_t first = 0; first < count; first += block) {
    const size_t some = std::min(block, count - first);
    const float* const from = x.data() + first * n;
    float* const to = y + first * n;
    ForRows(some, n, [=](auto rows) HWY_ATTR {
      const auto top = rows.Spread(rows.template Fold<Selecting<true, false>>(Itself(), from));
      rows.Map(to, [&](auto v) HWY_ATTR { return hn::Sub(v, top); }, from);
    });
    const auto exp = [](auto d, auto v) HWY_ATTR { return ExpOfBounded(d, v); };
    Map(std::span(to, some * n), Stores::kCached, exp, to);
    ForRows(some, n, [=](auto rows) HWY_ATTR {
      const auto sum = rows.template Fold<Summing>(Itself(), to);
      const auto scale = rows.Spread(hn::Div(hn::Set(rows.kTag, 1.0f), sum));
      rows.Map(to, [&](auto v) HWY_ATTR { return hn::Mul(v, scale); }, to);
    });
  }
}

void ScaleColumns(std::span<const float> x, int64_t width, const float* scale, const float* bias,
                  float* y) {
  const auto affine = [](auto v, auto a, auto b) HWY_ATTR { return hn::MulAdd(v, a, b); };
  ForRows(x.size() / width, width, [=](auto rows) HWY_ATTR {
    rows.Map(y, affine, x.data(), PerColumn{scale}, PerColumn{bias});
  });
}

void NormalizeRows(std::span<const float> x, int64_t width, const RowNorm& norm, float* y) {
  const auto size = static_cast<float>(width);
  ForRows(x.size() / width, width, [=, share = 1 / size](auto rows) HWY_ATTR {
    const auto d = rows.kTag;
    auto mean = hn::Zero(d);
    if (norm.means != nullptr) {
      mean = hn::Div(rows.template Fold<Summing>(Itself(), x.data()), hn::Set(d, size));
      hn::StoreU(mean, d, norm.means + rows.first);
    }
    const auto centre = rows.Spread(mean);
    const auto square = [&](auto v) HWY_ATTR { return Squared()(hn::Sub(v, centre)); };
    const auto variance = hn::Mul(rows.template Fold<Summing>(square, x.data()), hn::Set(d, share));
    const auto deviation = hn::Sqrt(hn::Add(variance, hn::Set(d, norm.epsilon)));
    const auto inverse = hn::Div(hn::Set(d, 1.0f), deviation);
    hn::StoreU(norm.means != nullptr ? deviation : inverse, d, norm.deviations + rows.first);

    const auto scale = rows.Spread(inverse);
    const auto plain = [&](auto v) HWY_ATTR { return hn::Mul(hn::Sub(v, centre), scale); };
    const auto affine = [&](auto v, auto gamma, auto beta)
                            HWY_ATTR { return hn::MulAdd(plain(v), gamma, beta); };
    if (norm.gamma == nullptr) {
      rows.Map(y, plain, x.data());
    } else {
      rows.Map(y, affine, x.data(), PerColumn{norm.gamma}, PerColumn{norm.beta});
    }
  });
}

template <class Rows>
HWY_INLINE auto Compare(const Rows& rows, Distance distance, const float* a, const float* b) {
  const auto sum = [&](auto term, auto... x)
                       HWY_ATTR { return rows.template Fold<Summing>(term, x...); };
  if (distance == Distance::kL1) {
    return sum([](auto u, auto v) HWY_ATTR { return hn::Abs(hn::Sub(u, v)); }, a, b);
  }
  if (distance == Distance::kHalfSquaredL2) {
    const auto square = [](auto u, auto v) HWY_ATTR { return Squared()(hn::Sub(u, v)); };
    return hn::Mul(sum(square, a, b), hn::Set(rows.kTag, 0.5f));
  }
  const auto dot = sum([](auto u, auto v) HWY_ATTR { return hn::Mul(u, v); }, a, b);
  if (distance == Distance::kDot) return dot;
  const auto least = hn::Set(rows.kTag, kLeastSquaredNorm);
  return hn::Div(dot, hn::Mul(hn::Sqrt(AtLeast(least, sum(Squared(), a))),
                              hn::Sqrt(AtLeast(least, sum(Squared(), b)))));
}

void CompareRows(Distance distance, const float* a, const float* b, int64_t width,
                 std::span<float> y) {
  ForRows(y.size(), width, [=](auto rows) HWY_ATTR {
    hn::StoreU(Compare(rows, distance, a, b), rows.kTag, y.data() + rows.first);
  });
}

}  // namespace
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
