// The products for NEON with Arm's dot product.
#include "doppio/detail/simd_targets.h"
#include "kernels/int8/entries.h"

#if HWY_ARCH_ARM_A64
#define DOPPIO_ENTRY kNeonDot
#define DOPPIO_ENTRY_TARGET HWY_STATIC_TARGET
#define DOPPIO_ENTRY_FEATURES "arch=armv8.2-a+dotprod"
#define DOPPIO_ARM_DOT
#include "kernels/int8/entry-inl.h"
#endif
