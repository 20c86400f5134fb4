// Lets a kernel state its work once for whole vectors and for the partial one at a row's end. See
// vector_loop-inl.h for the guard.
#if defined(DOPPIO_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_LANES_INL_H_
#undef DOPPIO_LANES_INL_H_
#else
#define DOPPIO_LANES_INL_H_
#endif

#include "kernels/common/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

inline constexpr hn::ScalableTag<float> kFloatTag;
inline constexpr auto kFloatLanes = static_cast<int64_t>(hn::MaxLanes(kFloatTag));
using FloatVector = hn::Vec<hn::ScalableTag<float>>;

HWY_INLINE FloatVector Splat(float value) { return hn::Set(kFloatTag, value); }

// Memory access to as many elements of any type as a vector holds floats.
template <int kCount>
struct WholeVectors {
  static constexpr int kVectors = kCount;

  template <class T>
  HWY_INLINE auto Load(const T* from) const {
    return hn::LoadU(hn::Rebind<T, hn::ScalableTag<float>>(), from);
  }
  template <class V, class T>
  HWY_INLINE void Store(V v, T* to) const {
    hn::StoreU(v, hn::Rebind<T, hn::ScalableTag<float>>(), to);
  }
};

// The same for fewer elements. The other lanes load as zeros.
struct PartialVector {
  static constexpr int kVectors = 1;
  size_t count;

  template <class T>
  HWY_INLINE auto Load(const T* from) const {
    return LoadFirst(hn::Rebind<T, hn::ScalableTag<float>>(), from, count);
  }
  template <class V, class T>
  HWY_INLINE void Store(V v, T* to) const {
    StoreFirst(v, hn::Rebind<T, hn::ScalableTag<float>>(), to, count);
  }
};

// Covers [0, count) with calls of `body(i, lanes)`, which handles `lanes.kVectors` vectors from
// element i on: kUnroll of them at first, then single ones.
template <int kUnroll = 1, class F>
HWY_INLINE void ForVectors(int64_t count, const F& body) {
  int64_t i = 0;
  if constexpr (kUnroll > 1) {
    for (; i + kUnroll * kFloatLanes <= count; i += kUnroll * kFloatLanes) {
      body(i, WholeVectors<kUnroll>());
    }
  }
  for (; i + kFloatLanes <= count; i += kFloatLanes) body(i, WholeVectors<1>());
  if (i < count) body(i, PartialVector{static_cast<size_t>(count - i)});
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
