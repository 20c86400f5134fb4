#pragma once

#include "doppio/detail/simd_targets.h"

// Only after simd_targets.h.
#include <hwy/detect_targets.h>

#include "kernels/int8/product_kernels.h"

// The entries of the table of int8 products that are not Highway's own targets. Each is defined by
// a file entry_*.cc, in builds for its architecture.

namespace doppio::kernels {

extern const ProductKernels kAvx2Bytes, kAvx2Vnni, kAvx512Bytes, kAvx512Vnni, kNeonDot, kNeonI8mm;

}  // namespace doppio::kernels
