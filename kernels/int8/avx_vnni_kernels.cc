#include "kernels/int8/avx_vnni_kernels.h"

#include "doppio/detail/simd.h"
#include "doppio/detail/simd_targets.h"

// Only after simd_targets.h.
#include <hwy/detect_targets.h>

#if HWY_TARGETS & HWY_AVX2
// One pass of those that hwy/foreach_target.h makes.
#undef HWY_TARGET
#define HWY_TARGET HWY_AVX2
#include "kernels/int8/codes-inl.h"

// What follows differs from the kernels of plain AVX2, and so needs other names.
namespace doppio::kernels::avx_vnni {
using namespace N_AVX2;  // NOLINT(google-build-using-namespace)
}  // namespace doppio::kernels::avx_vnni
#undef HWY_NAMESPACE
#define HWY_NAMESPACE avx_vnni
#undef HWY_TARGET_STR
#define HWY_TARGET_STR HWY_TARGET_STR_AVX2 ",avxvnni"
#define DOPPIO_AVX_VNNI
#include "kernels/int8/depthwise-inl.h"
#include "kernels/int8/multiply-inl.h"
#endif

namespace doppio::kernels {

const AvxVnniKernels* AvxVnniKernelsInUse() {
#ifdef DOPPIO_AVX_VNNI
  static constexpr AvxVnniKernels kKernels{avx_vnni::CurrentWordFormat, avx_vnni::MultiplyCodes,
                                           avx_vnni::ConvolveDepthwiseCodes};
  if (UsesAvxVnni()) return &kKernels;
#endif
  return nullptr;
}

}  // namespace doppio::kernels
