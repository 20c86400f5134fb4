// The multiply-add that the 8-bit products share. Read once per target.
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

// A running sum. GCC 12 keeps it twice, and so spills a tile to memory, unless it has the very type
// of the instruction that adds to it.
#if HWY_ARCH_X86 && HWY_COMPILER_GCC
struct Accumulator {
#if HWY_TARGET == HWY_AVX3_DL
  __v16si lanes;
#elif HWY_TARGET <= HWY_AVX3
  __v16su lanes;
#elif defined(DOPPIO_AVX_VNNI)
  __v8si lanes;
#elif HWY_TARGET == HWY_AVX2
  __v8su lanes;
#else
  __v4su lanes;
#endif

  HWY_INLINE Ints Get() const { return Ints{reinterpret_cast<decltype(Ints::raw)>(lanes)}; }
  HWY_INLINE void Set(Ints value) { lanes = reinterpret_cast<decltype(lanes)>(value.raw); }
};
#else
struct Accumulator {
  Ints lanes;

  HWY_INLINE Ints Get() const { return lanes; }
  HWY_INLINE void Set(Ints value) { lanes = value; }
};
#endif

// Sums adds up, in each lane, the products of the operands of two words.
#if HWY_TARGET == HWY_AVX3_DL || defined(DOPPIO_AVX_VNNI)
inline constexpr int kOperands = 4;

struct Sums {
  Accumulator total;

  HWY_INLINE void Start(Ints value) { total.Set(value); }
  HWY_INLINE void Add(Ints x, Ints w) {
#ifdef DOPPIO_AVX_VNNI
    total.Set(Ints{_mm256_dpbusd_avx_epi32(total.Get().raw, x.raw, w.raw)});
#else
    total.Set(Ints{_mm512_dpbusd_epi32(total.Get().raw, x.raw, w.raw)});
#endif
  }
  HWY_INLINE Ints Total() const { return total.Get(); }
};
#elif defined(DOPPIO_X86)
inline constexpr int kOperands = 2;

struct Sums {
  Accumulator total;

  HWY_INLINE void Start(Ints value) { total.Set(value); }
  HWY_INLINE void Add(Ints x, Ints w) {
    total.Set(hn::Add(total.Get(), Ints{DOPPIO_X86(madd_epi16)(x.raw, w.raw)}));
  }
  HWY_INLINE Ints Total() const { return total.Get(); }
};
#else
inline constexpr int kOperands = 2;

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

// A Rescaler must be used within the life of one of these, and only in functions that are not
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

// Scales and rounds sums as a Requantization says.
struct Rescaler {
  enum class Mode : uint8_t { kFloat, kFixedPoint, kFixedPointNoNegatives };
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
#else
  using WideTag = hn::Repartition<int64_t, IntTag>;
  Ints multiplier;  // m * 2^31.
  hn::Vec<WideTag> halves;

  HWY_INLINE void Prepare(float value) {
    multiplier = hn::Set(IntTag(), ((std::bit_cast<int32_t>(value) & 0x7FFFFF) | 0x800000) << 7);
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

  template <int kCount>
  HWY_INLINE void Apply(const Sums (&sums)[kCount], const float* scales,
                        Ints (&rounded)[kCount]) const {
    if (mode == Mode::kFloat) {
      Unroll<kCount>([&](auto v) HWY_ATTR {
        rounded[v] = Rescale(sums[v].Total(), hn::Load(RealTag(), scales + v * kIntLanes));
      });
    } else if (kIntLanes > 4 && mode == Mode::kFixedPointNoNegatives) {
      Unroll<kCount>([&](auto v) HWY_ATTR { rounded[v] = FixedPoint(sums[v].Total(), false); });
    } else {
      Unroll<kCount>([&](auto v) HWY_ATTR { rounded[v] = FixedPoint(sums[v].Total(), true); });
    }
  }
};

HWY_INLINE Rescaler RescalerFor(const Requantization& requantization) {
  const float scale = requantization.fixed_point_scale;
  const bool clamps = requantization.range.lowest == requantization.range.zero_point;
  Rescaler rescaler{};
  rescaler.mode = scale == 0 ? Rescaler::Mode::kFloat
                  : clamps   ? Rescaler::Mode::kFixedPointNoNegatives
                             : Rescaler::Mode::kFixedPoint;
  rescaler.shift = scale == 0 ? 0 : 126 - (std::bit_cast<int32_t>(scale) >> 23);
  rescaler.Prepare(scale);
  return rescaler;
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
