// The products for plain AVX-512, on weights that cannot saturate vpmaddubsw.
#include "doppio/detail/simd_targets.h"
#include "kernels/int8/entries.h"

#if HWY_TARGETS & HWY_AVX3
#define DOPPIO_ENTRY kAvx512Bytes
#define DOPPIO_ENTRY_TARGET HWY_AVX3
#define DOPPIO_ENTRY_FEATURES HWY_TARGET_STR_AVX3
#define DOPPIO_BYTE_PAIRS
#include "kernels/int8/entry-inl.h"
#endif
