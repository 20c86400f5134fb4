// Conversions between vectors of float and of float16 that give the same bits on every target:
// they round to nearest, ties to even, overflow to infinity, and keep subnormals and NaN. `df` is
// a tag of float lanes. Include it after hwy/foreach_target.h.
#if defined(DOPPIO_HALF_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_HALF_INL_H_
#undef DOPPIO_HALF_INL_H_
#else
#define DOPPIO_HALF_INL_H_
#endif

#include "doppio/detail/dtype.h"
#include "kernels/common/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

template <class DF>
using HalfBits = hn::Vec<hn::Rebind<uint16_t, DF>>;

#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)) || HWY_ARCH_ARM_A64

template <class DF>
HWY_INLINE hn::Vec<DF> FromHalfBits(DF df, HalfBits<DF> bits) {
  return hn::PromoteTo(df, hn::BitCast(hn::Rebind<hwy::float16_t, DF>(), bits));
}

template <class DF>
HWY_INLINE HalfBits<DF> ToHalfBits(DF /*df*/, hn::Vec<DF> v) {
  return hn::BitCast(hn::Rebind<uint16_t, DF>(), hn::DemoteTo(hn::Rebind<hwy::float16_t, DF>(), v));
}

#else  // Highway's emulation truncates, and mishandles infinities.

template <class DF>
HWY_INLINE hn::Vec<DF> FromHalfBits(DF df, HalfBits<DF> bits) {
  const hn::RebindToSigned<DF> di;
  const auto wide = hn::PromoteTo(di, bits);
  const auto magnitude = hn::And(wide, hn::Set(di, 0x7fff));
  const auto rebias = hn::Set(di, (127 - 15) << 23);
  auto result = hn::Add(hn::ShiftLeft<13>(magnitude), rebias);
  result = hn::Add(result, hn::IfThenElseZero(hn::Gt(magnitude, hn::Set(di, 0x7bff)), rebias));
  result = hn::Or(result, hn::IfThenElseZero(hn::Gt(magnitude, hn::Set(di, 0x7c00)),
                                             hn::Set(di, 1 << 22)));  // NaN becomes quiet.
  const auto subnormal = hn::Mul(hn::ConvertTo(df, magnitude), hn::Set(df, 0x1p-24f));
  result =
      hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 0x400)), hn::BitCast(di, subnormal), result);
  return hn::BitCast(df, hn::Or(result, hn::ShiftLeft<16>(hn::Xor(wide, magnitude))));
}

template <class DF>
HWY_INLINE HalfBits<DF> ToHalfBits(DF df, hn::Vec<DF> v) {
  const hn::RebindToSigned<DF> di;
  const auto magnitude = hn::BitCast(di, hn::Abs(v));
  const auto truncated = hn::ShiftRight<13>(magnitude);
  const auto rounding = hn::Add(hn::And(truncated, hn::Set(di, 1)), hn::Set(di, 0xfff));
  const auto rebiased = hn::Sub(magnitude, hn::Set(di, (127 - 15) << 23));
  auto result = hn::Min(hn::ShiftRight<13>(hn::Add(rebiased, rounding)), hn::Set(di, 0x7c00));
  // Floats near 0.5 are as far apart as float16's subnormals, so the sum does the rounding.
  const auto half = hn::Set(df, 0.5f);
  const auto subnormal = hn::Sub(hn::BitCast(di, hn::Add(hn::Abs(v), half)), hn::BitCast(di, half));
  result = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, (127 - 14) << 23)), subnormal, result);
  const auto nan = hn::Or(hn::And(truncated, hn::Set(di, 0x3ff)), hn::Set(di, 0x7e00));
  result = hn::IfThenElse(hn::Gt(magnitude, hn::Set(di, 0x7f800000)), nan, result);
  const auto sign = hn::ShiftRight<16>(hn::Xor(hn::BitCast(di, v), magnitude));
  return hn::BitCast(hn::Rebind<uint16_t, DF>(),
                     hn::DemoteTo(hn::Rebind<int16_t, DF>(), hn::Or(result, sign)));
}

#endif

template <class DF>
HWY_INLINE hn::Vec<DF> LoadHalves(DF df, const Half* from) {
  const hn::Rebind<uint16_t, DF> du;
  return FromHalfBits(df, hn::LoadU(du, reinterpret_cast<const uint16_t*>(from)));
}

template <class DF>
HWY_INLINE void StoreHalves(hn::Vec<DF> v, DF df, Half* to) {
  hn::StoreU(ToHalfBits(df, v), hn::Rebind<uint16_t, DF>(), reinterpret_cast<uint16_t*>(to));
}

// Like LoadFirst and StoreFirst.
template <class DF>
HWY_INLINE hn::Vec<DF> LoadFirstHalves(DF df, const Half* from, size_t count) {
  const hn::Rebind<uint16_t, DF> du;
  return FromHalfBits(df, LoadFirst(du, reinterpret_cast<const uint16_t*>(from), count));
}

template <class DF>
HWY_INLINE void StoreFirstHalves(hn::Vec<DF> v, DF df, Half* to, size_t count) {
  StoreFirst(ToHalfBits(df, v), hn::Rebind<uint16_t, DF>(), reinterpret_cast<uint16_t*>(to), count);
}

// y[i] = x[i] for spans of one size.
HWY_INLINE void ConvertHalves(std::span<const Half> x, std::span<float> y) {
  const hn::ScalableTag<float> df;
  const size_t lanes = hn::Lanes(df);
  size_t i = 0;
  for (; i + lanes <= x.size(); i += lanes) hn::StoreU(LoadHalves(df, &x[i]), df, &y[i]);
  if (i < x.size()) StoreFirst(LoadFirstHalves(df, &x[i], x.size() - i), df, &y[i], x.size() - i);
}

HWY_INLINE void ConvertHalves(std::span<const float> x, std::span<Half> y) {
  const hn::ScalableTag<float> df;
  const size_t lanes = hn::Lanes(df);
  size_t i = 0;
  for (; i + lanes <= x.size(); i += lanes) StoreHalves(hn::LoadU(df, &x[i]), df, &y[i]);
  if (i < x.size()) StoreFirstHalves(LoadFirst(df, &x[i], x.size() - i), df, &y[i], x.size() - i);
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
