// The products for AVX2 with VNNI.
#include "doppio/detail/simd_targets.h"
#include "kernels/int8/entries.h"

#if HWY_TARGETS & HWY_AVX2
#define DOPPIO_ENTRY kAvx2Vnni
#define DOPPIO_ENTRY_TARGET HWY_AVX2
#define DOPPIO_ENTRY_FEATURES HWY_TARGET_STR_AVX2 ",avxvnni"
#define DOPPIO_VNNI
#include "kernels/int8/entry-inl.h"
#endif
