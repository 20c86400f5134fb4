// Lets a kernel state its work on the rows of a matrix once, for rows of every width. A row of two
// or three floats would leave a vector nearly empty, so those are taken one to a lane. See
// vector_loop-inl.h for the guard.
#if defined(DOPPIO_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_ROWS_INL_H_
#undef DOPPIO_ROWS_INL_H_
#else
#define DOPPIO_ROWS_INL_H_
#endif

#include <type_traits>

#include "kernels/common/row_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

// An operand with one value for each column. A plain pointer is to the start of a whole matrix.
struct PerColumn {
  const float* values;
};

template <class D>
struct OneRow {
  using T = hn::TFromD<D>;
  static constexpr bool kNarrow = false;
  static constexpr D kAlong{};
  static constexpr hn::CappedTag<T, 1> kTag{};  // Of a vector with a value for each row.
  using PerRow = hn::Vec<hn::CappedTag<T, 1>>;
  size_t first, width;

  // Combines `term(x...)` along each row.
  template <class Op, class F, class... Operands>
  HWY_INLINE PerRow Fold(const F& term, Operands... x) const {
    return hn::Set(kTag, FoldRow<Op>(kAlong, width, term, Locate(x)...));
  }
  // y = f(x...), where `y` may be an operand.
  template <class F, class... Operands>
  HWY_INLINE void Map(T* y, const F& f, Operands... x) const {
    MapRow(kAlong, width, y + first * width, f, Locate(x)...);
  }
  HWY_INLINE PerRow FirstColumn(const T* matrix) const { return hn::LoadU(kTag, Locate(matrix)); }
  // Broadcasts each row's value, so that `term` and `f` can combine it with their arguments.
  HWY_INLINE hn::Vec<D> Spread(PerRow v) const { return hn::Set(kAlong, hn::GetLane(v)); }

  HWY_INLINE const T* Locate(const T* matrix) const { return matrix + first * width; }
  HWY_INLINE const float* Locate(PerColumn x) const { return x.values; }
};

// The same for as many rows as a vector has lanes. The results are those that OneRow would give, so
// they do not depend on where a thread's part ends.
template <size_t kWidth>
struct NarrowRows {
  static constexpr bool kNarrow = true;
  static constexpr hn::ScalableTag<float> kTag{};
  using PerRow = hn::Vec<hn::ScalableTag<float>>;
  struct Columns {
    PerRow at[kWidth];
  };
  size_t first;

  template <class Op, class F, class... Operands>
  HWY_INLINE PerRow Fold(const F& term, Operands... x) const {
    const Columns terms = Apply(term, Load(x)...);
    const PerRow two = Op::Combine(terms.at[0], terms.at[1]);
    return kWidth == 2 ? two : Op::Combine(two, terms.at[kWidth - 1]);
  }
  template <class F, class... Operands>
  HWY_INLINE void Map(float* y, const F& f, Operands... x) const {
    const Columns c = Apply(f, Load(x)...);
    float* const to = y + first * kWidth;
    if constexpr (kWidth == 2) hn::StoreInterleaved2(c.at[0], c.at[1], kTag, to);
    if constexpr (kWidth == 3) hn::StoreInterleaved3(c.at[0], c.at[1], c.at[2], kTag, to);
  }
  HWY_INLINE PerRow FirstColumn(const float* matrix) const { return Load(matrix).at[0]; }
  HWY_INLINE PerRow Spread(PerRow v) const { return v; }

  HWY_INLINE Columns Load(const float* matrix) const {
    Columns c;
    const float* const from = matrix + first * kWidth;
    if constexpr (kWidth == 2) hn::LoadInterleaved2(kTag, from, c.at[0], c.at[1]);
    if constexpr (kWidth == 3) hn::LoadInterleaved3(kTag, from, c.at[0], c.at[1], c.at[2]);
    return c;
  }
  HWY_INLINE Columns Load(PerColumn x) const {
    Columns c;
    HWY_UNROLL(3)
    for (size_t i = 0; i < kWidth; ++i) c.at[i] = hn::Set(kTag, x.values[i]);
    return c;
  }
  template <class F, class... Operands>
  static HWY_INLINE Columns Apply(const F& f, const Operands&... x) {
    Columns c;
    HWY_UNROLL(3)
    for (size_t i = 0; i < kWidth; ++i) c.at[i] = f(x.at[i]...);
    return c;
  }
};

// Covers `count` rows with calls of `body(rows)`, for a OneRow or NarrowRows from `rows.first` on.
template <class T = float, class F>
HWY_INLINE void ForRows(size_t count, size_t width, const F& body) {
  size_t row = 0;
  if constexpr (std::is_same_v<T, float>) {
    const size_t lanes = hn::Lanes(hn::ScalableTag<float>());
    for (; width == 2 && row + lanes <= count; row += lanes) body(NarrowRows<2>{row});
    for (; width == 3 && row + lanes <= count; row += lanes) body(NarrowRows<3>{row});
  }
  WithVectorFor<T>(width, [row, count, width, body](auto d) HWY_ATTR {
    for (size_t i = row; i < count; ++i) body(OneRow<decltype(d)>{i, width});
  });
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
