// The multiply-add and the requantization that the 8-bit products share. Read once per entry of the
// table of kernels.
#if defined(DOPPIO_INT8_SUMS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_INT8_SUMS_INL_H_
#undef DOPPIO_INT8_SUMS_INL_H_
#else
#define DOPPIO_INT8_SUMS_INL_H_
#endif

#include <bit>
#include <type_traits>

#include "kernels/int8/codes-inl.h"
#include "kernels/int8/product_kernels.h"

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

#if defined(DOPPIO_VNNI) || defined(DOPPIO_BYTE_PAIRS) || defined(DOPPIO_ARM_DOT) || \
    defined(DOPPIO_ARM_I8MM)
inline constexpr int kOperands = 4;
#else
inline constexpr int kOperands = 2;
#endif

#ifdef DOPPIO_BYTE_PAIRS
inline constexpr bool kPairsSaturate = true;
#else
inline constexpr bool kPairsSaturate = false;
#endif

// sdot needs both operands signed, so its inputs are moved down by 128.
#ifdef DOPPIO_ARM_DOT
inline constexpr uint8_t kInputOffset = 128;
#else
inline constexpr uint8_t kInputOffset = 0;
#endif

template <class V>
HWY_INLINE V LessInputOffset(V inputs) {
  if constexpr (kInputOffset == 0) return inputs;
  return hn::Xor(inputs, hn::BitCast(hn::DFromV<V>(), hn::Set(CodeTag(), kInputOffset)));
}

// An accumulator. Add gives each lane the dot product of a word of inputs and a word of weights.
#if defined(DOPPIO_X86) || defined(DOPPIO_ARM_DOT) || defined(DOPPIO_ARM_I8MM)
struct Sums {
  // GCC 12 keeps an accumulator twice, and so spills a tile to memory, unless it has the very type
  // of the instruction that adds to it.
#if HWY_COMPILER_GCC && defined(DOPPIO_VNNI)
  using Lanes [[gnu::vector_size(sizeof(Ints))]] = int32_t;
#elif HWY_COMPILER_GCC && defined(DOPPIO_X86)
  using Lanes [[gnu::vector_size(sizeof(Ints))]] = uint32_t;
#else
  using Lanes = decltype(Ints::raw);
#endif
  Lanes lanes;

  HWY_INLINE void Start(Ints value) { lanes = (Lanes)value.raw; }             // NOLINT(*-casting)
  HWY_INLINE Ints Total() const { return Ints{(decltype(Ints::raw))lanes}; }  // NOLINT(*-casting)
  HWY_INLINE void Add(Ints x, Ints w) {
#if defined(DOPPIO_VNNI) && HWY_TARGET == HWY_AVX2
    Start(Ints{_mm256_dpbusd_avx_epi32(Total().raw, x.raw, w.raw)});
#elif defined(DOPPIO_VNNI)
    Start(Ints{_mm512_dpbusd_epi32(Total().raw, x.raw, w.raw)});
#elif defined(DOPPIO_BYTE_PAIRS)
    const Shorts pairs{DOPPIO_X86(maddubs_epi16)(x.raw, w.raw)}, ones = hn::Set(ShortTag(), 1);
    Start(hn::Add(Total(), Ints{DOPPIO_X86(madd_epi16)(pairs.raw, ones.raw)}));
#elif defined(DOPPIO_ARM_DOT)
    lanes = vdotq_s32(lanes, vreinterpretq_s8_s32(x.raw), vreinterpretq_s8_s32(w.raw));
#elif defined(DOPPIO_ARM_I8MM)
    lanes = vusdotq_s32(lanes, vreinterpretq_u8_s32(x.raw), vreinterpretq_s8_s32(w.raw));
#else
    Start(hn::Add(Total(), Ints{DOPPIO_X86(madd_epi16)(x.raw, w.raw)}));
#endif
  }
};
#else
struct Sums {
  Ints start, first, second;

  HWY_INLINE void Start(Ints value) {
    start = value;
    first = second = hn::Zero(IntTag());
  }
  HWY_INLINE void Add(Ints x, Ints w) {
    first = hn::ReorderWidenMulAccumulate(IntTag(), hn::BitCast(ShortTag(), x),
                                          hn::BitCast(ShortTag(), w), first, second);
  }
  HWY_INLINE Ints Total() const {
    return hn::Add(start, hn::RearrangeToOddPlusEven(first, second));
  }
};
#endif

// A Requantizer must be used within the life of one of these, and only in functions that are not
// inlined there: compilers move arithmetic across a change of the rounding mode. AVX2 needs it,
// because its instructions cannot name their own mode.
class RoundingScope {
 public:
#if HWY_TARGET == HWY_AVX2
  explicit RoundingScope(const Requantization& requantization) : mode_(_MM_GET_ROUNDING_MODE()) {
    if (requantization.fixed_point_scale != 0) _MM_SET_ROUNDING_MODE(_MM_ROUND_DOWN);
  }
  RoundingScope(const RoundingScope&) = delete;
  RoundingScope& operator=(const RoundingScope&) = delete;
  ~RoundingScope() { _MM_SET_ROUNDING_MODE(mode_); }

 private:
  unsigned mode_;
#else
  explicit RoundingScope(const Requantization& /*requantization*/) {}
#endif
};

// Turns sums into codes as a Requantization says.
struct Requantizer {
  enum class Mode : uint8_t { kFloat, kFixedPoint, kFixedPointNoNegatives };
  Encoder encoder;
  Mode mode;
  int shift;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // Both roundings together are floor(sum * scale + 0.5 + 2^-(s + 1)), with a minus in place of the
  // last plus for negative sums. Rounding downward never crosses an integer, so this is exact.
  Reals scale;
  Ints above, below;  // The bits of the two constants.

  HWY_INLINE void Prepare(float value) {
    const float nudge = std::bit_cast<float>(static_cast<uint32_t>(126 - shift) << 23);
    scale = hn::Set(RealTag(), value);
    above = hn::Set(IntTag(), std::bit_cast<int32_t>(0.5F + nudge));
    below = hn::Set(IntTag(), std::bit_cast<int32_t>(0.5F - nudge));
  }
  HWY_INLINE Ints FixedPoint(Ints sums, bool negatives_matter) const {
    const Reals real = hn::ConvertTo(RealTag(), sums);
    const Ints clamped = hn::Max(hn::Min(hn::BitCast(IntTag(), real), above), below);
    const Reals half = hn::BitCast(RealTag(), negatives_matter ? clamped : above);
#if HWY_TARGET == HWY_AVX2
    return RoundToInt(hn::MulAdd(real, scale, half));
#else
    constexpr int kDown = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;
    constexpr __mmask16 kAll = 0xFFFF;
    const __m512 scaled = _mm512_maskz_fmadd_round_ps(kAll, real.raw, scale.raw, half.raw, kDown);
    return Ints{_mm512_maskz_cvt_roundps_epi32(kAll, scaled, kDown)};
#endif
  }
#elif HWY_ARCH_ARM_A64
  Ints multiplier;  // m * 2^31.

  HWY_INLINE void Prepare(float value) { multiplier = hn::Set(IntTag(), Mantissa(value)); }
  HWY_INLINE Ints FixedPoint(Ints sums, bool negatives_matter) const {
    // Both instructions round ties upward, so negative sums lose 1 between them.
    int32x4_t high = vqrdmulhq_s32(sums.raw, multiplier.raw);
    if (negatives_matter) high = vsraq_n_s32(high, sums.raw, 31);
    return Ints{vrshlq_s32(high, vdupq_n_s32(-shift))};
  }
#else
  using WideTag = hn::Repartition<int64_t, IntTag>;
  Ints multiplier;  // m * 2^31.
  hn::Vec<WideTag> halves;

  HWY_INLINE void Prepare(float value) {
    multiplier = hn::Set(IntTag(), Mantissa(value));
    halves = hn::Set(WideTag(), (int64_t{1} << 30) + (int64_t{1} << (30 + shift)));
  }
  HWY_INLINE Ints FixedPoint(Ints sums, bool /*negatives_matter*/) const {
    const hn::RebindToUnsigned<WideTag> d;
    const auto product = [&](Ints even_lanes) HWY_ATTR {
      return hn::BitCast(d, hn::Add(hn::MulEven(even_lanes, multiplier), halves));
    };
    const Ints odd_sums = hn::BitCast(IntTag(), hn::ShiftRight<32>(hn::BitCast(d, sums)));
    const Ints high = hn::OddEven(hn::BitCast(IntTag(), hn::ShiftLeft<1>(product(odd_sums))),
                                  hn::BitCast(IntTag(), hn::ShiftRight<31>(product(sums))));
    return hn::ShiftRightSame(hn::Add(high, hn::BroadcastSignBit(sums)), shift);
  }
#endif

  static HWY_INLINE int32_t Mantissa(float value) {
    return ((std::bit_cast<int32_t>(value) & 0x7FFFFF) | 0x800000) << 7;
  }

  // See Encoder for kInOrder. Fewer than four vectors give the first part of the codes.
  template <bool kInOrder, int kCount>
  HWY_INLINE Codes Apply(const Sums (&sums)[kCount], const float* scales) const {
    Ints r[kCount];
    if (mode == Mode::kFloat) {
      Unroll<kCount>([&](auto v) HWY_ATTR {
        r[v] = Rescale(sums[v].Total(), hn::Load(RealTag(), scales + v * kIntLanes));
      });
    } else if (kIntLanes > 4 && mode == Mode::kFixedPointNoNegatives) {
      Unroll<kCount>([&](auto v) HWY_ATTR { r[v] = FixedPoint(sums[v].Total(), false); });
      return encoder.Encode<kInOrder, true>(r[0], r[1 % kCount], r[2 % kCount], r[3 % kCount]);
    } else {
      Unroll<kCount>([&](auto v) HWY_ATTR { r[v] = FixedPoint(sums[v].Total(), true); });
    }
    return encoder.Encode<kInOrder>(r[0], r[1 % kCount], r[2 % kCount], r[3 % kCount]);
  }
};

HWY_INLINE Requantizer RequantizerFor(const Requantization& requantization) {
  const float scale = requantization.fixed_point_scale;
  const bool clamps = requantization.range.lowest == requantization.range.zero_point;
  Requantizer requantizer{};
  requantizer.encoder = EncoderFor(requantization.range);
  requantizer.mode = scale == 0 ? Requantizer::Mode::kFloat
                     : clamps   ? Requantizer::Mode::kFixedPointNoNegatives
                                : Requantizer::Mode::kFixedPoint;
  requantizer.shift = scale == 0 ? 0 : 126 - (std::bit_cast<int32_t>(scale) >> 23);
  requantizer.Prepare(scale);
  return requantizer;
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
