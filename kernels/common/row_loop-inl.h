// Loops over one row. They never mask a load: a row is read with the widest vector that fits in it,
// and its last vector overlaps the one before. See vector_loop-inl.h for the guard.
#if defined(DOPPIO_ROW_LOOP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_ROW_LOOP_INL_H_
#undef DOPPIO_ROW_LOOP_INL_H_
#else
#define DOPPIO_ROW_LOOP_INL_H_
#endif

#include <limits>
#include <type_traits>

#include "kernels/common/long_sum.h"
#include "kernels/common/math-inl.h"
#include "kernels/common/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

// Calls `f(d)` with the widest vector of at most `width` lanes, which must be positive. Only float
// is worth a size between a whole vector and one lane.
template <class T, class F>
HWY_INLINE void WithVectorFor(size_t width, const F& f) {
  const hn::ScalableTag<T> d;
  if (width >= hn::Lanes(d)) return f(d);
  if constexpr (std::is_same_v<T, float> && hn::MaxLanes(hn::ScalableTag<T>()) > 4) {
    if (width >= 4) return f(hn::CappedTag<T, 4>());
  }
  f(hn::CappedTag<T, 1>());
}

struct Summing {
  template <class V>
  static HWY_INLINE V Combine(V a, V b) {
    return hn::Add(a, b);
  }
  template <class D>
  static HWY_INLINE hn::TFromD<D> Across(D d, hn::Vec<D> v) {
    return hn::GetLane(hn::SumOfLanes(d, v));
  }
};

// The largest or the smallest. With kNanWins the result is NaN if any value is; without, the result
// for NaN is unspecified.
template <bool kLargest, bool kNanWins>
struct Selecting {
  template <class V>
  static HWY_INLINE V Combine(V a, V b) {
    if constexpr (kNanWins) {
      return hn::IfThenElse(hn::IsNaN(b), b, kLargest ? AtLeast(b, a) : AtMost(b, a));
    } else {
      return kLargest ? hn::Max(a, b) : hn::Min(a, b);
    }
  }
  template <class D>
  static HWY_INLINE hn::TFromD<D> Across(D d, hn::Vec<D> v) {
    if constexpr (kNanWins) {
      if (!hn::AllFalse(d, hn::IsNaN(v))) return std::numeric_limits<hn::TFromD<D>>::quiet_NaN();
    }
    return hn::GetLane(kLargest ? hn::MaxOfLanes(d, v) : hn::MinOfLanes(d, v));
  }
};

// `v` where it is finite, and else 0.
template <class V>
HWY_INLINE V FiniteOrZero(V v) {
  return hn::IfThenElseZero(hn::IsFinite(v), v);
}

// Combines `at(i)` for i in [begin, end), which is not empty, in four chains to hide latency.
template <class Op, class F>
HWY_INLINE auto FoldPiece(size_t begin, size_t end, const F& at) {
  auto a = at(begin);
  size_t i = begin + 1;
  if (end - begin >= 4) {
    auto b = at(i), c = at(i + 1), e = at(i + 2);
    for (i += 3; i + 4 <= end; i += 4) {
      a = Op::Combine(a, at(i));
      b = Op::Combine(b, at(i + 1));
      c = Op::Combine(c, at(i + 2));
      e = Op::Combine(e, at(i + 3));
    }
    a = Op::Combine(Op::Combine(a, b), Op::Combine(c, e));
  }
  for (; i < end; ++i) a = Op::Combine(a, at(i));
  return a;
}

// Combines `at(0)` to `at(count - 1)` lane by lane. count >= 1. A long sum of floats is taken in
// pieces that are joined by Kahan's compensated summation, so its error does not grow with `count`.
template <class Op, class F>
HWY_INLINE auto FoldVectors(size_t count, const F& at) {
  using D = hn::DFromV<decltype(at(0))>;
  if constexpr (std::is_base_of_v<Summing, Op> && std::is_same_v<hn::TFromD<D>, float>) {
    auto total = hn::Zero(D()), excess = total;
    for (size_t begin = 0; begin < count; begin += kLongestChain) {
      const auto piece = FoldPiece<Op>(begin, std::min<size_t>(begin + kLongestChain, count), at);
      if (HWY_LIKELY(count <= size_t{kLongestChain})) return piece;
      const auto term = hn::Sub(piece, excess), next = hn::Add(total, term);
      excess = FiniteOrZero(hn::Sub(hn::Sub(next, total), term));
      total = next;
    }
    return total;
  } else {
    return FoldPiece<Op>(0, count, at);
  }
}

// Combines `term(x[i]...)` for all i < n into one value. n >= Lanes(d).
template <class Op, class D, class F, class... Inputs>
HWY_INLINE hn::TFromD<D> FoldRow(D d, size_t n, const F& term, const Inputs*... x) {
  const size_t lanes = hn::Lanes(d);
  auto all = FoldVectors<Op>(
      n / lanes, [&](size_t i) HWY_ATTR { return term(hn::LoadU(d, x + i * lanes)...); });
  if (n % lanes != 0) {
    const auto with_last = Op::Combine(all, term(hn::LoadU(d, x + n - lanes)...));
    all = hn::IfThenElse(hn::FirstN(d, lanes - n % lanes), all, with_last);
  }
  return Op::Across(d, all);
}

// y[i] = f(x[i]...) for all i < n. n >= Lanes(d), and `y` may be one of the inputs.
template <class D, class F, class... Inputs>
HWY_INLINE void MapRow(D d, size_t n, hn::TFromD<D>* y, const F& f, const Inputs*... x) {
  const size_t last = n - hn::Lanes(d);
  const auto last_result = f(hn::LoadU(d, x + last)...);
  for (size_t i = 0; i < last; i += hn::Lanes(d)) hn::StoreU(f(hn::LoadU(d, x + i)...), d, y + i);
  hn::StoreU(last_result, d, y + last);
}

// Calls `f(column)` for vectors that together cover `width` >= Lanes(d) columns.
template <class D, class F>
HWY_INLINE void ForEachColumnVector(D d, size_t width, const F& f) {
  const size_t lanes = hn::Lanes(d);
  for (size_t column = 0; column < width; column += lanes) f(std::min(column, width - lanes));
}

// Terms for FoldRow.
struct Itself {
  template <class V>
  HWY_INLINE V operator()(V v) const {
    return v;
  }
};
struct Magnitude {
  template <class V>
  HWY_INLINE V operator()(V v) const {
    return hn::Abs(v);
  }
};
struct Squared {
  template <class V>
  HWY_INLINE V operator()(V v) const {
    return hn::Mul(v, v);
  }
};

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
