// The loop that kernels share. A kernel file includes it after hwy/foreach_target.h, which reads it
// once per target; the guard toggles for that reason.
#if defined(DOPPIO_VECTOR_LOOP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_VECTOR_LOOP_INL_H_
#undef DOPPIO_VECTOR_LOOP_INL_H_
#else
#define DOPPIO_VECTOR_LOOP_INL_H_
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "kernels/common/stores.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// AVX2 has masks for lanes of four and eight bytes, which are much faster than going through an
// array. A sanitizer would not see what they touch.
template <class D>  // NOLINTNEXTLINE(misc-redundant-expression): the macros differ by target.
constexpr bool kHasAvx2Masks = HWY_TARGET == HWY_AVX2 && !HWY_IS_ASAN && sizeof(hn::TFromD<D>) >= 4;

// A lane that is masked out may still fault there, but not on the page of one that is used.
HWY_INLINE bool CannotFault(const void* address, size_t count) {
  constexpr uintptr_t kPageBytes = 4096;
  return count > 0 && reinterpret_cast<uintptr_t>(address) % kPageBytes <= kPageBytes - 32;
}

// The first `count` lanes from memory, and zeros in the others. Reads nothing beyond them.
template <class D>
HWY_INLINE hn::Vec<D> LoadFirst(D d, const hn::TFromD<D>* from, size_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  if constexpr (kHasAvx2Masks<D>) {
    if (CannotFault(from, count)) return hn::MaskedLoad(hn::FirstN(d, count), d, from);
  }
  HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(D())] = {};
  std::copy_n(from, count, lanes);
  return hn::Load(d, lanes);
#else
  return hn::MaskedLoad(hn::FirstN(d, count), d, from);
#endif
}

// Stores the first `count` lanes, and touches nothing beyond them.
template <class D>
HWY_INLINE void StoreFirst(hn::Vec<D> v, D d, hn::TFromD<D>* to, size_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  if constexpr (kHasAvx2Masks<D>) {
    if (CannotFault(to, count)) return hn::BlendedStore(v, hn::FirstN(d, count), d, to);
  }
  HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(D())];
  hn::Store(v, d, lanes);
  std::copy_n(lanes, count, to);
#else
  hn::BlendedStore(v, hn::FirstN(d, count), d, to);
#endif
}

// The address may lie past the end of the array.
HWY_INLINE void PrefetchAhead(const void* from, size_t bytes) {
  hwy::Prefetch(reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(from) + bytes));
}

// y[i] = f(d, x[i]...) on whole vectors of T. `y` may be one of the inputs.
template <class T, class F, class... Inputs>
HWY_INLINE void Map(std::span<T> y, Stores stores, const F& f, const Inputs*... x) {
  const hn::ScalableTag<T> d;
  const size_t lanes = hn::Lanes(d);
  const size_t size = y.size();
  T* const to = y.data();
  size_t i = 0;
  if (stores == Stores::kStreaming) {
    i = std::min(size, (0 - reinterpret_cast<uintptr_t>(to) / sizeof(T)) % lanes);
    StoreFirst(f(d, LoadFirst(d, x, i)...), d, to, i);
    for (; i + lanes <= size; i += lanes) hn::Stream(f(d, hn::LoadU(d, x + i)...), d, to + i);
    hwy::FlushStream();
  }
  for (; i + lanes <= size; i += lanes) hn::StoreU(f(d, hn::LoadU(d, x + i)...), d, to + i);
  if (i < size) StoreFirst(f(d, LoadFirst(d, x + i, size - i)...), d, to + i, size - i);
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
