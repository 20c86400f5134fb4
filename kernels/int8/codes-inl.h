// Conversions between vectors of 8-bit codes and of 32-bit numbers. Read once per target.
#if defined(DOPPIO_INT8_CODES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_INT8_CODES_INL_H_
#undef DOPPIO_INT8_CODES_INL_H_
#else
#define DOPPIO_INT8_CODES_INL_H_
#endif

#include "kernels/common/codes-inl.h"
#include "kernels/int8/kernels.h"

#undef DOPPIO_X86
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
#define DOPPIO_X86(name) _mm512_##name
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
#define DOPPIO_X86(name) _mm256_##name
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_SSSE3
#define DOPPIO_X86(name) _mm_##name
#endif

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

using CodeTag = hn::ScalableTag<uint8_t>;
using ShortTag = hn::ScalableTag<int16_t>;
using IntTag = hn::ScalableTag<int32_t>;
using RealTag = hn::ScalableTag<float>;
using Codes = hn::Vec<CodeTag>;
using Shorts = hn::Vec<ShortTag>;
using Ints = hn::Vec<IntTag>;
using Reals = hn::Vec<RealTag>;

inline constexpr int64_t kIntLanes = hn::MaxLanes(IntTag());
inline constexpr int64_t kCodeLanes = 4 * kIntLanes;

// Loads a pixel's `count` codes. Without masks it reads a whole vector if that ends before `end`,
// so the other lanes may hold anything.
HWY_INLINE Codes LoadPixel(const uint8_t* from, int64_t count, const uint8_t* end) {
  return LoadFirst(CodeTag(), from, kHasMasks ? count : end - from);
}

// A vector of codes widens to four of numbers. Quarter q takes codes 4q to 4q + 3 of every 16,
// since shuffles are cheapest within 16 bytes.
HWY_INLINE Ints IntQuarterOf(Codes codes, int q) {
  const IntTag d;
  // Indices with the top bit set give the three zero bytes of each lane.
  const Ints indices = hn::Add(hn::And(hn::Iota(d, 0), hn::Set(d, 3)), hn::Set(d, 4 * q - 256));
  return hn::TableLookupBytesOr0(codes, indices);
}
HWY_INLINE Reals QuarterOf(Codes codes, int q) {
  return hn::ConvertTo(RealTag(), IntQuarterOf(codes, q));
}

// Rounds to nearest, ties to even. Beyond the range of codes, only the sign is kept.
HWY_INLINE Ints RoundCodes(Reals v) { return RoundToInt(hn::Min(v, hn::Set(RealTag(), 512.0F))); }

HWY_INLINE Ints Rescale(Ints sums, Reals scales) {
  return RoundCodes(hn::Mul(hn::ConvertTo(RealTag(), sums), scales));
}

// Applies a CodeRange to rounded numbers.
struct Encoder {
  Shorts zero_point;
  Codes lowest;

  // From the four quarters of a vector of codes.
  HWY_INLINE Codes Quarters(Ints a, Ints b, Ints c, Ints d) const {
    const Shorts low = hn::SaturatedAdd(Narrow(a, b), zero_point);
    const Shorts high = hn::SaturatedAdd(Narrow(c, d), zero_point);
#ifdef DOPPIO_X86
    return hn::Max(Codes{DOPPIO_X86(packus_epi16)(low.raw, high.raw)}, lowest);
#else
    const hn::Half<CodeTag> half;
    return hn::Max(hn::Combine(CodeTag(), hn::DemoteTo(half, high), hn::DemoteTo(half, low)),
                   lowest);
#endif
  }

  // From four vectors that follow each other.
  HWY_INLINE Codes InOrder(Ints a, Ints b, Ints c, Ints d) const {
    const auto add_zero_point = [this](Shorts v)
                                    HWY_ATTR { return hn::SaturatedAdd(v, zero_point); };
    return hn::Max(PackBytes(a, b, c, d, add_zero_point), lowest);
  }

  // Saturates, and keeps the order within each 16 bytes, which Highway does not promise.
  static HWY_INLINE Shorts Narrow(Ints a, Ints b) {
#ifdef DOPPIO_X86
    return Shorts{DOPPIO_X86(packs_epi32)(a.raw, b.raw)};
#else
    const hn::Half<ShortTag> half;
    return hn::Combine(ShortTag(), hn::DemoteTo(half, b), hn::DemoteTo(half, a));
#endif
  }
};

HWY_INLINE Encoder EncoderFor(CodeRange range) {
  return {hn::Set(ShortTag(), range.zero_point), hn::Set(CodeTag(), range.lowest)};
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
