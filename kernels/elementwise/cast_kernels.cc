// The kernels that convert between types.

#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/cast_kernels.cc"

#include <hwy/foreach_target.h>

#include "kernels/common/half-inl.h"
#include "kernels/elementwise/element_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

// Before AVX-512, x86 has no vector conversions of int64. Small values can take a shorter way.
constexpr bool kEmulatesInt64 = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3;

template <class V>
HWY_INLINE V NanToZero(V x) {
  return hn::IfThenElseZero(hn::Eq(x, x), x);
}

template <class To, class From>
ElementKernel Promoting() {
  return KernelOf<To, From>([](auto d, auto x) HWY_ATTR { return hn::PromoteTo(d, x); });
}

template <class To, class From>
ElementKernel Truncating() {
  return KernelOf<To, From>([](auto d, auto x) HWY_ATTR { return hn::TruncateTo(d, x); });
}

template <class From>
ElementKernel TestingForZero() {
  return KernelOf<uint8_t, From>([](auto d, auto x) HWY_ATTR {
    const hn::ScalableTag<From> from;
    return ToBools(d, from, hn::Not(hn::Eq(x, hn::Zero(from))));
  });
}

ElementKernel ToInt32(DType from) {
  switch (from) {
    case DType::kBool:
    case DType::kUint8:
      return Promoting<int32_t, uint8_t>();
    case DType::kInt8:
      return Promoting<int32_t, int8_t>();
    case DType::kUint16:
      return Promoting<int32_t, uint16_t>();
    case DType::kInt16:
      return Promoting<int32_t, int16_t>();
    case DType::kInt64:
      return Truncating<uint32_t, uint64_t>();
    case DType::kFloat:
      return KernelOf<int32_t, float>([](auto d, auto x)
                                          HWY_ATTR { return hn::ConvertTo(d, NanToZero(x)); });
    default:
      return KernelOf<int32_t, double>([](auto d, auto x)
                                           HWY_ATTR { return hn::DemoteTo(d, NanToZero(x)); });
  }
}

ElementKernel ToInt64(DType from) {
  if (from == DType::kInt32) return Promoting<int64_t, int32_t>();
  if (from == DType::kDouble) {
    return KernelOf<int64_t, double>([](auto d, auto x)
                                         HWY_ATTR { return hn::ConvertTo(d, NanToZero(x)); });
  }
  return KernelOf<int64_t, float>([](auto d, auto x) HWY_ATTR {
    const hn::Rebind<float, decltype(d)> df;
    if (kEmulatesInt64 && hn::AllTrue(df, hn::Lt(hn::Abs(x), hn::Set(df, 0x1p31f)))) {
      return hn::PromoteTo(d, hn::ConvertTo(hn::Rebind<int32_t, decltype(d)>(), x));
    }
    return hn::ConvertTo(d, NanToZero(hn::PromoteTo(hn::ScalableTag<double>(), x)));
  });
}

// Through double. Where that would round, the low 11 bits are first folded into the next one, so
// that the result is rounded only once.
template <class D>
HWY_INLINE hn::Vec<D> Int64ToFloat(D d, hn::Vec<hn::ScalableTag<uint64_t>> x) {
  const hn::ScalableTag<uint64_t> du;
  if constexpr (kEmulatesInt64) {
    // An integer below 2^51, added to the bits of 1.5 * 2^52, adds as much to that double.
    const hn::ScalableTag<double> dd;
    const auto base = hn::Set(dd, 0x1.8p52);
    const auto sum = hn::Add(x, hn::BitCast(du, base));
    if (hn::AllTrue(du, hn::Eq(hn::ShiftRight<52>(sum), hn::Set(du, 1023 + 52)))) {
      return hn::DemoteTo(d, hn::Sub(hn::BitCast(dd, sum), base));
    }
  }
  const auto low = hn::Set(du, 0x7ff);
  const auto folded = hn::AndNot(low, hn::Or(x, hn::Add(hn::And(x, low), low)));
  const auto high = hn::ShiftRight<54>(hn::Add(x, hn::Set(du, uint64_t{1} << 53)));
  const auto exact = hn::IfThenElse(hn::Eq(high, hn::Zero(du)), x, folded);
  const auto integers = hn::BitCast(hn::ScalableTag<int64_t>(), exact);
  return hn::DemoteTo(d, hn::ConvertTo(hn::ScalableTag<double>(), integers));
}

template <class From>
ElementKernel ThroughInt32() {
  return KernelOf<float, From>([](auto d, auto x) HWY_ATTR {
    return hn::ConvertTo(d, hn::PromoteTo(hn::ScalableTag<int32_t>(), x));
  });
}

ElementKernel ToFloats(DType from) {
  switch (from) {
    case DType::kBool:
    case DType::kUint8:
      return ThroughInt32<uint8_t>();
    case DType::kInt16:
      return ThroughInt32<int16_t>();
    case DType::kHalf:
      return KernelOf<float, uint16_t>([](auto d, auto x) HWY_ATTR { return FromHalfBits(d, x); });
    case DType::kInt32:
      return KernelOf<float, int32_t>([](auto d, auto x) HWY_ATTR { return hn::ConvertTo(d, x); });
    case DType::kInt64:
      return KernelOf<float, uint64_t>([](auto d, auto x) HWY_ATTR { return Int64ToFloat(d, x); });
    default:
      return KernelOf<float, double>([](auto d, auto x) HWY_ATTR { return hn::DemoteTo(d, x); });
  }
}

ElementKernel Find(DType from, DType to) {
  switch (to) {
    case DType::kBool:
      if (from == DType::kFloat) return TestingForZero<float>();
      if (from == DType::kDouble) return TestingForZero<double>();
      return from == DType::kInt32 ? TestingForZero<int32_t>() : TestingForZero<int64_t>();
    case DType::kInt8:
    case DType::kUint8:
      if (from == DType::kInt32) return Truncating<uint8_t, uint32_t>();
      return KernelOf<uint8_t, float>([](auto d, auto x) HWY_ATTR {
        const hn::ScalableTag<int32_t> di;
#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
        // The instruction gives 2^31 for all that does not fit, whose low byte is right but for
        // large positive values.
        const hn::ScalableTag<float> df;
        const auto large = hn::BitCast(di, hn::VecFromMask(df, hn::Ge(x, hn::Set(df, 0x1p31f))));
        const auto integers = hn::Or(hn::Vec<decltype(di)>{_mm256_cvttps_epi32(x.raw)}, large);
#else
        const auto integers = hn::ConvertTo(di, NanToZero(x));
#endif
        return hn::TruncateTo(d, hn::BitCast(hn::ScalableTag<uint32_t>(), integers));
      });
    case DType::kInt16:
    case DType::kUint16:
      return Truncating<uint16_t, uint32_t>();
    case DType::kInt32:
      return ToInt32(from);
    case DType::kInt64:
      return ToInt64(from);
    case DType::kHalf:
      return KernelOf<uint16_t, float>(
          [](auto, auto x) HWY_ATTR { return ToHalfBits(hn::ScalableTag<float>(), x); });
    case DType::kFloat:
      return ToFloats(from);
    default:
      if (from == DType::kFloat) return Promoting<double, float>();
      if (from == DType::kInt32) return Promoting<double, int32_t>();
      return KernelOf<double, int64_t>([](auto d, auto x) HWY_ATTR { return hn::ConvertTo(d, x); });
  }
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(Find);

ElementKernel FindConversion(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(Find)(from, to); }

}  // namespace doppio::kernels
#endif
