// Makes an ElementKernel of a lambda on vectors; see vector_loop-inl.h for the guard.
#if defined(DOPPIO_ELEMENT_LOOPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_ELEMENT_LOOPS_INL_H_
#undef DOPPIO_ELEMENT_LOOPS_INL_H_
#else
#define DOPPIO_ELEMENT_LOOPS_INL_H_
#endif

#include <type_traits>

#include "kernels/common/vector_loop-inl.h"
#include "kernels/elementwise/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

// Map for arrays of different types: y[i] = f(d, x[i]...), where d describes the result.
template <class To, class F, class... From>
HWY_INLINE void MapAcrossTypes(To* y, size_t size, const F& f, const From*... x) {
  using Widest = hn::ScalableTag<hwy::UnsignedFromSize<std::max({sizeof(To), sizeof(From)...})>>;
  const hn::Rebind<To, Widest> d;
  const size_t lanes = hn::Lanes(d);
  size_t i = 0;
  for (; i + lanes <= size; i += lanes) {
    hn::StoreU(f(d, hn::LoadU(hn::Rebind<From, Widest>(), x + i)...), d, y + i);
  }
  if (i == size) return;
  StoreFirst(f(d, LoadFirst(hn::Rebind<From, Widest>(), x + i, size - i)...), d, y + i, size - i);
}

template <class F, class To, class A, class B = void, class C = void>
void ElementLoop(const void* a, [[maybe_unused]] const void* b, [[maybe_unused]] const void* c,
                 void* y, size_t size, const Coefficients&) {
  const auto* const first = static_cast<const A*>(a);
  [[maybe_unused]] const auto* const second = static_cast<const B*>(b);
  auto* const to = static_cast<To*>(y);
  if constexpr (std::is_void_v<B>) {
    MapAcrossTypes(to, size, F(), first);
  } else if constexpr (std::is_void_v<C>) {
    MapAcrossTypes(to, size, F(), first, second);
  } else {
    MapAcrossTypes(to, size, F(), first, second, static_cast<const C*>(c));
  }
}

// For `f(d, a, ...)`, which captures nothing. The result's type comes first, then each operand's.
template <class To, class... From, class F>
ElementKernel KernelOf(F) {
  return ElementLoop<F, To, From...>;
}

template <class F, class T>
void LoopWithCoefficients(const void* a, const void*, const void*, void* y, size_t size,
                          const Coefficients& coefficients) {
  const auto alpha = static_cast<T>(coefficients.alpha), beta = static_cast<T>(coefficients.beta);
  const auto f = [alpha, beta](auto d, auto x)
                     HWY_ATTR { return F()(d, x, hn::Set(d, alpha), hn::Set(d, beta)); };
  MapAcrossTypes(static_cast<T*>(y), size, f, static_cast<const T*>(a));
}

// For `f(d, a, alpha, beta)` on one type.
template <class T, class F>
ElementKernel KernelWithCoefficients(F) {
  return LoopWithCoefficients<F, T>;
}

// A row's first and last vectors overlap the aligned ones between them. They are read before the
// others are written, so that `y` may be `a`.
template <class F>
void LoopByRows(const void* a, const void* b, const void*, void* y, size_t size,
                const Coefficients& coefficients) {
  const hn::ScalableTag<float> d;
  const size_t lanes = hn::Lanes(d);
  const auto width = static_cast<size_t>(coefficients.integer);
  const auto* values = static_cast<const float*>(b);
  for (size_t begin = 0; begin < size; begin += width) {
    const auto value = hn::Set(d, *values++);
    const float* const from = static_cast<const float*>(a) + begin;
    float* const to = static_cast<float*>(y) + begin;
    const size_t count = std::min(width, size - begin);
    if (count < lanes) {
      StoreFirst(F()(d, LoadFirst(d, from, count), value), d, to, count);
      continue;
    }
    const size_t end = count - lanes;
    const auto first = F()(d, hn::LoadU(d, from), value);
    const auto last = F()(d, hn::LoadU(d, from + end), value);
    size_t i = lanes - reinterpret_cast<uintptr_t>(to) / sizeof(float) % lanes;
    for (; i < end; i += lanes) hn::Store(F()(d, hn::LoadU(d, from + i), value), d, to + i);
    hn::StoreU(first, d, to);
    hn::StoreU(last, d, to + end);
  }
}

// A byte of 1 for each lane of `from` where the mask is true, and of 0 for the others.
template <class Bytes, class D>
HWY_INLINE hn::Vec<Bytes> ToBools(Bytes d, D from, hn::Mask<D> mask) {
  const auto lanes = hn::BitCast(hn::RebindToUnsigned<D>(), hn::VecFromMask(from, mask));
  if constexpr (sizeof(hn::TFromD<D>) == 1) {
    return hn::And(lanes, hn::Set(d, 1));
  } else {
    return hn::And(hn::TruncateTo(d, lanes), hn::Set(d, 1));
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
