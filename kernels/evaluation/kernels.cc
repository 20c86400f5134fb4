#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/evaluation/kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/common/vector_loop-inl.h"
#include "kernels/evaluation/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

bool IsAmongBest(std::span<const float> scores, size_t position, int64_t k) {
  const hn::ScalableTag<float> d;
  const auto own = hn::Set(d, scores[position]);
  for (size_t i = 0; i < scores.size() && k > 0; i += hn::Lanes(d)) {
    const size_t count = std::min(hn::Lanes(d), scores.size() - i);
    const auto x = LoadFirst(d, &scores[i], count);
    const auto earlier = hn::FirstN(d, std::clamp(position, i, i + count) - i);
    const auto beats = hn::Or(hn::Gt(x, own), hn::And(earlier, hn::Eq(x, own)));
    k -= static_cast<int64_t>(hn::CountTrue(d, hn::And(hn::FirstN(d, count), beats)));
  }
  return k > 0;
}

void PairWithComplements(std::span<const float> x, float* y) {
  const hn::ScalableTag<float> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= x.size(); i += hn::Lanes(d)) {
    const auto v = hn::LoadU(d, x.data() + i);
    hn::StoreInterleaved2(hn::Sub(hn::Set(d, 1.0f), v), v, d, y + 2 * i);
  }
  for (; i < x.size(); ++i) {
    y[2 * i] = 1 - x[i];
    y[2 * i + 1] = x[i];
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(IsAmongBest);
HWY_EXPORT(PairWithComplements);

bool IsAmongBest(std::span<const float> scores, size_t position, int64_t k) {
  return HWY_DYNAMIC_DISPATCH(IsAmongBest)(scores, position, k);
}
void PairWithComplements(std::span<const float> x, float* y) {
  HWY_DYNAMIC_DISPATCH(PairWithComplements)(x, y);
}

}  // namespace doppio::kernels
#endif
