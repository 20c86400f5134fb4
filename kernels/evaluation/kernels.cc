#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/evaluation/kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/common/vector_loop-inl.h"
#include "kernels/evaluation/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

int64_t RankOf(std::span<const float> scores, size_t position) {
  const hn::ScalableTag<float> d;
  const auto own = hn::Set(d, scores[position]);
  const auto count = [&](std::span<const float> x, const auto& beats) HWY_ATTR {
    size_t found = 0, i = 0;
    for (; i + hn::Lanes(d) <= x.size(); i += hn::Lanes(d)) {
      found += hn::CountTrue(d, beats(hn::LoadU(d, x.data() + i)));
    }
    const size_t rest = x.size() - i;
    if (rest == 0) return found;
    return found + hn::CountTrue(d, hn::And(hn::FirstN(d, rest), beats(LoadFirst(d, &x[i], rest))));
  };
  return static_cast<int64_t>(
      count(scores.first(position), [&](auto v) HWY_ATTR { return hn::Ge(v, own); }) +
      count(scores.subspan(position), [&](auto v) HWY_ATTR { return hn::Gt(v, own); }));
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

HWY_EXPORT(RankOf);
HWY_EXPORT(PairWithComplements);

int64_t RankOf(std::span<const float> scores, size_t position) {
  return HWY_DYNAMIC_DISPATCH(RankOf)(scores, position);
}
void PairWithComplements(std::span<const float> x, float* y) {
  HWY_DYNAMIC_DISPATCH(PairWithComplements)(x, y);
}

}  // namespace doppio::kernels
#endif
