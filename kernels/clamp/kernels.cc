#include "kernels/clamp/kernels.h"

#include <cmath>
#include <limits>

#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/clamp/kernels.cc"

#include <hwy/foreach_target.h>

#include "kernels/common/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

template <class T>
const T* As(const std::byte* bytes) {
  return reinterpret_cast<const T*>(bytes);
}

template <class T>
std::span<T> As(std::span<std::byte> bytes) {
  return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
}

template <class T>
void ClampFloats(const std::byte* x, T low, T high, std::span<T> y, Stores stores) {
  if (std::isnan(low) || std::isnan(high)) {
    std::fill(y.begin(), y.end(), std::numeric_limits<T>::quiet_NaN());
    return;
  }
  const auto clamp = [low, high](auto d, auto v) HWY_ATTR {
    // Selections, since Min and Max treat NaN differently from one CPU to the next.
    v = hn::IfThenElse(hn::Lt(v, hn::Set(d, low)), hn::Set(d, low), v);
    return hn::IfThenElse(hn::Gt(v, hn::Set(d, high)), hn::Set(d, high), v);
  };
  Map(y, stores, clamp, As<T>(x));
}

// Turns the bits of float16 numbers into integers of the same order, and back.
template <class V>
HWY_INLINE V FlipNegatives(V bits) {
  return hn::Xor(bits, hn::And(hn::ShiftRight<15>(bits), hn::Set(hn::DFromV<V>(), 0x7fff)));
}

void ClampHalves(const std::byte* x, float low, float high, std::span<int16_t> y, Stores stores) {
  if (std::isnan(low) || std::isnan(high)) {
    std::fill(y.begin(), y.end(), int16_t{0x7e00});
    return;
  }
  const auto low_bits = static_cast<int16_t>(ToHalf(low).bits);
  const auto high_bits = static_cast<int16_t>(ToHalf(high).bits);
  const auto clamp = [low_bits, high_bits](auto d, auto v) HWY_ATTR {
    const auto raised = hn::Max(FlipNegatives(v), FlipNegatives(hn::Set(d, low_bits)));
    const auto result = FlipNegatives(hn::Min(raised, FlipNegatives(hn::Set(d, high_bits))));
    const auto is_nan = hn::Gt(hn::And(v, hn::Set(d, 0x7fff)), hn::Set(d, 0x7c00));
    return hn::IfThenElse(is_nan, v, result);
  };
  Map(y, stores, clamp, As<int16_t>(x));
}

template <class T>
void ClampIntegers(const std::byte* x, IntegerRange bounds, std::span<T> y, Stores stores) {
  const auto low = static_cast<T>(bounds.low), high = static_cast<T>(bounds.high);
  const auto clamp = [low, high](auto d, auto v) HWY_ATTR {
    return hn::Min(hn::Max(v, hn::Set(d, low)), hn::Set(d, high));
  };
  Map(y, stores, clamp, As<T>(x));
}

template <class T>
void ClampEachOf(const std::byte* x, const std::byte* low, const std::byte* high, std::span<T> y) {
  const auto clamp = [](auto /*d*/, auto v, auto lows, auto highs)
                         HWY_ATTR { return hn::Min(hn::Max(v, lows), highs); };
  Map(y, Stores::kCached, clamp, As<T>(x), As<T>(low), As<T>(high));
}

}  // namespace

void ClampElements(DType dtype, const std::byte* x, const ClampBounds& bounds,
                   std::span<std::byte> y, Stores stores) {
  const auto low = static_cast<float>(bounds.low), high = static_cast<float>(bounds.high);
  if (dtype == DType::kFloat) return ClampFloats(x, low, high, As<float>(y), stores);
  if (dtype == DType::kHalf) return ClampHalves(x, low, high, As<int16_t>(y), stores);
  if (dtype == DType::kDouble) {
    return ClampFloats(x, bounds.low, bounds.high, As<double>(y), stores);
  }
  Dispatch<uint8_t, int8_t, uint16_t, int16_t, int32_t, int64_t>(
      dtype, [&]<class T>(T) { ClampIntegers(x, bounds.integers, As<T>(y), stores); });
}

void ClampEach(DType dtype, const std::byte* x, const std::byte* low, const std::byte* high,
               std::span<std::byte> y) {
  Dispatch<uint8_t, int8_t, uint16_t, int16_t, int32_t>(
      dtype, [&]<class T>(T) { ClampEachOf(x, low, high, As<T>(y)); });
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(ClampElements);
HWY_EXPORT(ClampEach);

void ClampElements(DType dtype, std::span<const std::byte> x, const ClampBounds& bounds,
                   std::span<std::byte> y, Stores stores) {
  HWY_DYNAMIC_DISPATCH(ClampElements)(dtype, x.data(), bounds, y, stores);
}

void ClampEach(DType dtype, std::span<const std::byte> x, const std::byte* low,
               const std::byte* high, std::span<std::byte> y) {
  HWY_DYNAMIC_DISPATCH(ClampEach)(dtype, x.data(), low, high, y);
}

}  // namespace doppio::kernels
#endif
