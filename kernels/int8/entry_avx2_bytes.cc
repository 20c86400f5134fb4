// The products for plain AVX2, on weights that cannot saturate vpmaddubsw.
#include "doppio/detail/simd_targets.h"
#include "kernels/int8/entries.h"

#if HWY_TARGETS & HWY_AVX2
#define DOPPIO_ENTRY kAvx2Bytes
#define DOPPIO_ENTRY_TARGET HWY_AVX2
#define DOPPIO_ENTRY_FEATURES HWY_TARGET_STR_AVX2
#define DOPPIO_BYTE_PAIRS
#include "kernels/int8/entry-inl.h"
#endif
