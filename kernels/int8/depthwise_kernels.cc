#define HWY_WANT_AVX3_DL
#include "doppio/detail/simd_targets.h"
#include "kernels/int8/avx_vnni_kernels.h"
#include "kernels/int8/product_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/int8/depthwise_kernels.cc"

#include <hwy/foreach_target.h>

#include "kernels/int8/depthwise-inl.h"

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(ConvolveDepthwiseCodes);

void ConvolveDepthwiseCodes(const DepthwiseImage& image, int64_t first_row, int64_t end_row) {
  if (const auto* vnni = AvxVnniKernelsInUse())
    return vnni->convolve_depthwise(image, first_row, end_row);
  HWY_DYNAMIC_DISPATCH(ConvolveDepthwiseCodes)(image, first_row, end_row);
}

}  // namespace doppio::kernels
#endif
