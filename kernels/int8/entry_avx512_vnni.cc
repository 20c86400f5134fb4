// The products for AVX-512 with VNNI. They use nothing else of Highway's AVX3_DL.
#include "doppio/detail/simd_targets.h"
#include "kernels/int8/entries.h"

#if HWY_TARGETS & HWY_AVX3
#define DOPPIO_ENTRY kAvx512Vnni
#define DOPPIO_ENTRY_TARGET HWY_AVX3
#define DOPPIO_ENTRY_FEATURES HWY_TARGET_STR_AVX3 ",avx512vnni"
#define DOPPIO_VNNI
#include "kernels/int8/entry-inl.h"
#endif
