#pragma once

#include "kernels/int8/product_kernels.h"

namespace doppio::kernels {

// The products for AVX2 with VNNI, for which Highway has no target to dispatch to.
struct AvxVnniKernels {
  decltype(&CurrentWordFormat) word_format;
  decltype(&MultiplyCodes) multiply;
  decltype(&ConvolveDepthwiseCodes) convolve_depthwise;
};

// Null unless the SIMD target in use is AVX2_VNNI.
const AvxVnniKernels* AvxVnniKernelsInUse();

}  // namespace doppio::kernels
