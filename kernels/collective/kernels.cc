#include "kernels/collective/kernels.h"

#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/collective/kernels.cc"

#include <hwy/foreach_target.h>

#include "kernels/common/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

void AddFloats(const float* a, const float* b, std::span<float> sum) {
  Map(sum, Stores::kCached, [](auto, auto x, auto y) HWY_ATTR { return hn::Add(x, y); }, a, b);
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(AddFloats);

void AddFloats(const float* a, const float* b, std::span<float> sum) {
  HWY_DYNAMIC_DISPATCH(AddFloats)(a, b, sum);
}

}  // namespace doppio::kernels
#endif
