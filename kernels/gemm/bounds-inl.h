// The last step of every product's kernel. Included once per target, so the guard toggles.
#if defined(DOPPIO_BOUNDS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_BOUNDS_INL_H_
#undef DOPPIO_BOUNDS_INL_H_
#else
#define DOPPIO_BOUNDS_INL_H_
#endif

#include "kernels/common/vector_loop-inl.h"
#include "kernels/gemm/bounds.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr int kLanes = static_cast<int>(hn::MaxLanes(Floats()));

HWY_INLINE Vector Limit(Vector v, Vector low, Vector high) {
#if HWY_ARCH_X86
  // These instructions return their second operand if either is NaN.
  return hn::Min(high, hn::Max(low, v));
#else
  v = hn::IfThenElse(hn::Lt(v, low), low, v);
  return hn::IfThenElse(hn::Gt(v, high), high, v);
#endif
}

// Loads and stores of `count` lanes, which are all of them unless kPartial.
template <bool kPartial>
HWY_INLINE Vector LoadLanes(const float* from, int64_t count) {
  return kPartial ? LoadFirst(Floats(), from, static_cast<size_t>(count))
                  : hn::LoadU(Floats(), from);
}
template <bool kPartial>
HWY_INLINE void StoreLanes(Vector v, float* to, int64_t count) {
  kPartial ? StoreFirst(v, Floats(), to, static_cast<size_t>(count)) : hn::StoreU(v, Floats(), to);
}

// Stores `v` at `y`, after adding addend[addend_at] if there is an addend, and limiting it.
template <bool kPartial>
HWY_INLINE void Finish(Vector v, const float* addend, int64_t addend_at, Vector low, Vector high,
                       float* y, int64_t count) {
  if (addend != nullptr) v = hn::Add(v, LoadLanes<kPartial>(addend + addend_at, count));
  StoreLanes<kPartial>(Limit(v, low, high), y, count);
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
