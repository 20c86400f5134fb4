#include "kernels/fill/kernels.h"

#include <numbers>

#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/fill/kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/common/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

// The random kernels use no fused or approximate operation, since those differ between targets.
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Words = hn::Vec<hn::ScalableTag<uint32_t>>;
constexpr hn::ScalableTag<float> kF32;
constexpr hn::ScalableTag<int32_t> kI32;
constexpr hn::ScalableTag<uint32_t> kU32;

// Wellons's lowbias32 permutation.
HWY_INLINE Words Mix(Words x) {
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(kU32, 0x7feb352dU));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<15>(x)), hn::Set(kU32, 0x846ca68bU));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

HWY_INLINE Words Hash(uint64_t key, Words index) {
  const Words once = Mix(hn::Add(index, hn::Set(kU32, static_cast<uint32_t>(key))));
  return Mix(hn::Xor(once, hn::Set(kU32, static_cast<uint32_t>(key >> 32))));
}

// y[i] = draw(i), on whole vectors of indices.
template <class T, class F>
HWY_INLINE void Generate(std::span<T> y, const F& draw) {
  const hn::ScalableTag<T> d;
  const size_t lanes = hn::Lanes(d);
  Words index = hn::Iota(kU32, 0);
  size_t i = 0;
  for (; i + lanes <= y.size(); i += lanes) {
    hn::StoreU(draw(index), d, y.data() + i);
    index = hn::Add(index, hn::Set(kU32, static_cast<uint32_t>(lanes)));
  }
  if (i < y.size()) StoreFirst(draw(index), d, y.data() + i, y.size() - i);
}

// An odd multiple of 2^-31, rounded: never 0, and symmetric about a half.
HWY_INLINE Floats Fraction(Words bits) {
  const Words odd = hn::Or(hn::ShiftRight<1>(bits), hn::Set(kU32, 1));
  return hn::Mul(hn::ConvertTo(kF32, hn::BitCast(kI32, odd)), hn::Set(kF32, 0x1p-31F));
}

// x times the polynomial in x^2 with these coefficients, the highest first.
HWY_INLINE Floats OddSeries(Floats x, float a, float b, float c, float d, float e) {
  const Floats square = hn::Mul(x, x);
  const auto step = [&](Floats sum, float next)
                        HWY_ATTR { return hn::Add(hn::Mul(sum, square), hn::Set(kF32, next)); };
  return hn::Mul(x, step(step(step(step(hn::Set(kF32, a), b), c), d), e));
}

// Takes out the power of two that leaves m nearest to 1, and sums 2 atanh((m - 1) / (m + 1)).
HWY_INLINE Floats Logarithm(Floats x) {
  const Floats one = hn::Set(kF32, 1);
  const auto bits = hn::BitCast(kI32, x);
  const auto root_half = hn::BitCast(kI32, hn::Set(kF32, std::numbers::sqrt2_v<float> / 2));
  const auto exponent = hn::ShiftRight<23>(hn::Sub(bits, root_half));
  const Floats m = hn::BitCast(kF32, hn::Sub(bits, hn::ShiftLeft<23>(exponent)));
  const Floats ratio = hn::Div(hn::Sub(m, one), hn::Add(m, one));
  return hn::Add(OddSeries(ratio, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2),
                 hn::Mul(hn::ConvertTo(kF32, exponent), hn::Set(kF32, std::numbers::ln2_v<float>)));
}

}  // namespace

void RepeatElement(std::span<const std::byte> element, Stores stores, std::span<std::byte> y) {
  uint64_t word = 0;
  for (size_t i = 0; i < sizeof(word); ++i) {
    reinterpret_cast<std::byte*>(&word)[i] = element[i & (element.size() - 1)];
  }
  const hn::ScalableTag<uint8_t> bytes;
  const auto pattern = hn::BitCast(bytes, hn::Set(hn::ScalableTag<uint64_t>(), word));
  Map(std::span(reinterpret_cast<uint8_t*>(y.data()), y.size()), stores,
      [&](auto) HWY_ATTR { return pattern; });
}

void RandomBits(uint64_t key, std::span<uint32_t> y) {
  Generate(y, [key](Words index) HWY_ATTR { return Hash(key, index); });
}

void RandomUniform(uint64_t key, float min, float max, std::span<float> y) {
  Generate(y, [=](Words index) HWY_ATTR {
    // A weighted mean, since max - min may overflow.
    const Floats low = hn::Set(kF32, min), high = hn::Set(kF32, max);
    const Floats u = Fraction(Hash(key, index));
    const Floats mean = hn::Add(hn::Mul(u, high), hn::Mul(hn::Sub(hn::Set(kF32, 1), u), low));
    return hn::Min(hn::Max(mean, low), high);
  });
}

// Box and Muller's method. Half a turn gives the sine the same distribution as a whole one.
void RandomGaussian(uint64_t key, float mean, float deviation, std::span<float> y) {
  Generate(y, [=](Words index) HWY_ATTR {
    const Floats log = Logarithm(Fraction(Hash(key, index)));
    const Floats radius = hn::Sqrt(hn::Mul(log, hn::Set(kF32, -2)));
    const Floats turn = hn::Sub(Fraction(Hash(key, hn::Not(index))), hn::Set(kF32, 0.5F));
    const Floats angle = hn::Mul(turn, hn::Set(kF32, std::numbers::pi_v<float>));
    const Floats sine = OddSeries(angle, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1);
    return hn::Add(hn::Mul(hn::Mul(radius, sine), hn::Set(kF32, deviation)), hn::Set(kF32, mean));
  });
}

void CountFrom(int32_t first, std::span<float> y) {
  Generate(y, [first](Words index) HWY_ATTR {
    return hn::ConvertTo(kF32, hn::Add(hn::BitCast(kI32, index), hn::Set(kI32, first)));
  });
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(RepeatElement);
HWY_EXPORT(CountFrom);
HWY_EXPORT(RandomBits);
HWY_EXPORT(RandomUniform);
HWY_EXPORT(RandomGaussian);

void RepeatElement(std::span<const std::byte> element, Stores stores, std::span<std::byte> y) {
  HWY_DYNAMIC_DISPATCH(RepeatElement)(element, stores, y);
}
void CountFrom(int32_t first, std::span<float> y) { HWY_DYNAMIC_DISPATCH(CountFrom)(first, y); }
void RandomBits(uint64_t key, std::span<uint32_t> y) { HWY_DYNAMIC_DISPATCH(RandomBits)(key, y); }
void RandomUniform(uint64_t key, float min, float max, std::span<float> y) {
  HWY_DYNAMIC_DISPATCH(RandomUniform)(key, min, max, y);
}
void RandomGaussian(uint64_t key, float mean, float deviation, std::span<float> y) {
  HWY_DYNAMIC_DISPATCH(RandomGaussian)(key, mean, deviation, y);
}

}  // namespace doppio::kernels
#endif
