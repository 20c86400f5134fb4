// The products for NEON with Arm's 8-bit matrix multiplication.
#include "doppio/detail/simd_targets.h"
#include "kernels/int8/entries.h"

#if HWY_ARCH_ARM_A64
#define DOPPIO_ENTRY kNeonI8mm
#define DOPPIO_ENTRY_TARGET HWY_STATIC_TARGET
#define DOPPIO_ENTRY_FEATURES "arch=armv8.2-a+dotprod+i8mm"
#define DOPPIO_ARM_I8MM
#include "kernels/int8/entry-inl.h"
#endif
