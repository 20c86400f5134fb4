// The multiply-add that the 8-bit products share. Read once per target.
#if defined(DOPPIO_INT8_SUMS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_INT8_SUMS_INL_H_
#undef DOPPIO_INT8_SUMS_INL_H_
#else
#define DOPPIO_INT8_SUMS_INL_H_
#endif

#include <type_traits>

#include "operators/int8/codes-inl.h"

// Highway 1.0.3 checks for AVX-512 VNNI on this target, but does not tell the compiler.
#if HWY_TARGET == HWY_AVX3_DL && !defined(HWY_TARGET_STR_AVX3_DL)
#undef HWY_TARGET_STR
#define HWY_TARGET_STR \
  HWY_TARGET_STR_AVX3  \
  ",vpclmulqdq,avx512vbmi,avx512vbmi2,vaes,avxvnni,avx512bitalg,avx512vpopcntdq,avx512vnni"
#endif

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

// Calls `f(i)` for each constant i below kCount. Unlike a loop that the compiler unrolls, this lets
// arrays of vectors live in registers.
template <int kCount, class F>
HWY_INLINE void Unroll(const F& f) {
  if constexpr (kCount > 0) {
    Unroll<kCount - 1>(f);
    f(std::integral_constant<int, kCount - 1>());
  }
}

// Sums adds up, in each lane, the products of the operands of two words.
#if HWY_TARGET == HWY_AVX3_DL
inline constexpr int kOperands = 4;

struct Sums {
  __v16si total;  // The instruction's own type: around any other, GCC 12 copies each sum twice.

  HWY_INLINE void Start(Ints value) { total = reinterpret_cast<__v16si>(value.raw); }
  HWY_INLINE void Add(Ints x, Ints w) {
    Start(Ints{_mm512_dpbusd_epi32(Total().raw, x.raw, w.raw)});
  }
  HWY_INLINE Ints Total() const { return Ints{reinterpret_cast<__m512i>(total)}; }
};
#else
inline constexpr int kOperands = 2;

// Has the value computed here, into a register. Left alone, GCC 12 gathers a tile's multiplications
// ahead of their additions and keeps sums twice, and both spill the tile to memory.
HWY_INLINE Ints Pinned(Ints v) {
#if HWY_ARCH_X86 && HWY_COMPILER_GCC
  __asm__ volatile("" : "+v"(v.raw));
#endif
  return v;
}

struct Sums {
  Ints start, first, second;

  HWY_INLINE void Start(Ints value) {
    start = value;
    first = second = hn::Zero(IntTag());
  }
  HWY_INLINE void Add(Ints x, Ints w) {
    first = Pinned(hn::ReorderWidenMulAccumulate(IntTag(), hn::BitCast(ShortTag(), x),
                                                 hn::BitCast(ShortTag(), w), first, second));
  }
  HWY_INLINE Ints Total() const {
    return hn::Add(start, hn::RearrangeToOddPlusEven(Pinned(first), second));
  }
};
#endif

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
