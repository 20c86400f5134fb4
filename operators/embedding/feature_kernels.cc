#include "doppio/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operators/embedding/feature_kernels.cc"
#include <hwy/foreach_target.h>

#include "operators/common/vector_loop-inl.h"
#include "operators/embedding/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

void AddInto(const float* x, std::span<float> y) {
  Map(y, Stores::kCached, [](auto, auto a, auto b) HWY_ATTR { return hn::Add(a, b); }, y.data(), x);
}

template <class T>
void ReplaceNanOf(std::span<const T> x, T value, std::span<T> y) {
  const auto replace = [value](auto d, auto v)
                           HWY_ATTR { return hn::IfThenElse(hn::IsNaN(v), hn::Set(d, value), v); };
  Map(y, Stores::kCached, replace, x.data());
}
void ReplaceFloatNan(std::span<const float> x, float value, std::span<float> y) {
  ReplaceNanOf(x, value, y);
}
void ReplaceDoubleNan(std::span<const double> x, double value, std::span<double> y) {
  ReplaceNanOf(x, value, y);
}

// Few boundaries are simply counted. Many take a binary search in every lane, with slow gathers.
void Bucketize(std::span<const float> x, std::span<const float> boundaries, std::span<int32_t> y) {
  constexpr size_t kMostCounted = 64;
  const auto bucket = [boundaries](auto di, auto bits) HWY_ATTR {
    const hn::RebindToFloat<decltype(di)> d;
    const auto v = hn::BitCast(d, bits);
    const auto below = [&](auto boundary) HWY_ATTR {
      return hn::BitCast(di, hn::VecFromMask(d, hn::Lt(boundary, v)));
    };
    auto count = hn::Zero(di);
    if (boundaries.size() <= kMostCounted) {
      for (const float boundary : boundaries) count = hn::Sub(count, below(hn::Set(d, boundary)));
      return count;
    }
    for (size_t left = boundaries.size(); left > 1; left -= left / 2) {
      const auto half = hn::Set(di, static_cast<int32_t>(left / 2));
      const auto middle = hn::GatherIndex(d, boundaries.data(), hn::Add(count, half));
      count = hn::Add(count, hn::And(half, below(middle)));
    }
    return hn::Sub(count, below(hn::GatherIndex(d, boundaries.data(), count)));
  };
  Map(y, Stores::kCached, bucket, reinterpret_cast<const int32_t*>(x.data()));
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(AddInto);
void AddInto(const float* x, std::span<float> y) { HWY_DYNAMIC_DISPATCH(AddInto)(x, y); }

HWY_EXPORT(ReplaceFloatNan);
void ReplaceNan(std::span<const float> x, float value, std::span<float> y) {
  HWY_DYNAMIC_DISPATCH(ReplaceFloatNan)(x, value, y);
}

HWY_EXPORT(ReplaceDoubleNan);
void ReplaceNan(std::span<const double> x, double value, std::span<double> y) {
  HWY_DYNAMIC_DISPATCH(ReplaceDoubleNan)(x, value, y);
}

HWY_EXPORT(Bucketize);
void Bucketize(std::span<const float> x, std::span<const float> boundaries, std::span<int32_t> y) {
  HWY_DYNAMIC_DISPATCH(Bucketize)(x, boundaries, y);
}

}  // namespace doppio::kernels
#endif
