#pragma once

// Selects Highway's targets; include it before any Highway header. Every target left has vectors of
// a fixed size of at least 16 bytes, so kernels may keep them in arrays and need no scalar form.
// The others would cost build time and bring little. A kernel file that gains from VNNI defines
// HWY_WANT_AVX3_DL first.

#include <hwy/detect_compiler_arch.h>

#if HWY_ARCH_X86
#define HWY_WANT_SSSE3 1
#define HWY_DISABLED_TARGETS (~(HWY_AVX3_DL | HWY_AVX3 | HWY_AVX2 | HWY_SSSE3))
#elif HWY_ARCH_ARM
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
// NEON is always there, so it needs no dispatch. Highway's would ask for AES, which some processors
// lack, through a target attribute that GCC does not give to implicit constructors.
#define HWY_COMPILE_ONLY_STATIC
#include <hwy/detect_targets.h>
#undef HWY_HAVE_RUNTIME_DISPATCH
#define HWY_HAVE_RUNTIME_DISPATCH 0
#else
#define HWY_BROKEN_EMU128 0
#define HWY_COMPILE_ONLY_EMU128
#endif
