#include <atomic>

#include "doppio/detail/simd_targets.h"
#include "kernels/common/extremes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/common/extremes_kernels.cc"

#include <hwy/foreach_target.h>

#include "kernels/common/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<float> df;
constexpr hn::ScalableTag<int32_t> di;
constexpr hn::ScalableTag<uint32_t> du;
constexpr size_t kLanes = hn::MaxLanes(df);

// The unsigned minimum and maximum and the signed maximum of floats' bit patterns, from which the
// floats' own minimum and maximum follow. Integer comparisons take
// no more operations than float ones with a test for NaN, and are the same on every CPU.
struct Bits {
  hn::Vec<decltype(du)> least, greatest;
  hn::Vec<decltype(di)> greatest_signed;
};

HWY_INLINE Bits BitsOf(hn::Vec<decltype(df)> v) {
  const auto bits = hn::BitCast(du, v);
  return {bits, bits, hn::BitCast(di, bits)};
}

HWY_INLINE Bits Join(const Bits& a, const Bits& b) {
  return {hn::Min(a.least, b.least), hn::Max(a.greatest, b.greatest),
          hn::Max(a.greatest_signed, b.greatest_signed)};
}

// Joins neighbouring lanes: those of `a` fill the lower half of the result, those of `b` the upper.
HWY_INLINE Bits JoinPairs(const Bits& a, const Bits& b) {
  return Join({hn::ConcatEven(du, b.least, a.least), hn::ConcatEven(du, b.greatest, a.greatest),
               hn::ConcatEven(di, b.greatest_signed, a.greatest_signed)},
              {hn::ConcatOdd(du, b.least, a.least), hn::ConcatOdd(du, b.greatest, a.greatest),
               hn::ConcatOdd(di, b.greatest_signed, a.greatest_signed)});
}

HWY_INLINE auto Low(const Bits& bits) {
  const auto any_negative = hn::Lt(hn::BitCast(di, bits.greatest), hn::Zero(di));
  return hn::BitCast(df,
                     hn::IfThenElse(hn::RebindMask(du, any_negative), bits.greatest, bits.least));
}

HWY_INLINE auto High(const Bits& bits) {
  const auto all_negative = hn::Lt(bits.greatest_signed, hn::Zero(di));
  return hn::BitCast(
      df, hn::IfThenElse(all_negative, hn::BitCast(di, bits.least), bits.greatest_signed));
}

HWY_INLINE Bits Scan(const float* x) {
  const auto v = hn::LoadU(df, x);
  // No instruction, but it keeps GCC from loading the vector again for each of its three uses.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return BitsOf(v);
}

HWY_INLINE Bits ScanTwoVectors(const float* a, const float* b) { return Join(Scan(a), Scan(b)); }

HWY_INLINE Bits ScanNarrowRow(const float* x, size_t width) {
  return BitsOf(hn::IfThenElse(hn::FirstN(df, width), hn::LoadU(df, x), hn::Set(df, x[0])));
}

// JoinPairs of two rows, which may be the same. Vectors may overlap, since taking an element twice
// changes nothing, and that lets long rows be read with aligned loads.
HWY_INLINE Bits ScanRows(const float* a, const float* b, size_t width, size_t ahead) {
  if (width == 0) return BitsOf(hn::Zero(df));
  if (width < kLanes) return JoinPairs(ScanNarrowRow(a, width), ScanNarrowRow(b, width));
  Bits of_a = ScanTwoVectors(a, a + width - kLanes), of_b = ScanTwoVectors(b, b + width - kLanes);
  size_t left = width > 2 * kLanes ? width - 2 * kLanes : 0;
  a += kLanes;
  b += kLanes;
  if (left > 16 * kLanes) {
    // Both step back by less than a vector, so one more at the end makes up for it.
    of_a = Join(of_a, Scan(a + left - kLanes));
    of_b = Join(of_b, Scan(b + left - kLanes));
    a -= reinterpret_cast<uintptr_t>(a) / sizeof(float) % kLanes;
    b -= reinterpret_cast<uintptr_t>(b) / sizeof(float) % kLanes;
  }
  size_t i = 0;
  for (; i + kLanes < left; i += 2 * kLanes) {
    PrefetchAhead(a + i, ahead);
    PrefetchAhead(b + i, ahead);
    of_a = Join(of_a, ScanTwoVectors(a + i, a + i + kLanes));
    of_b = Join(of_b, ScanTwoVectors(b + i, b + i + kLanes));
  }
  if (i < left) {
    of_a = Join(of_a, Scan(a + i));
    of_b = Join(of_b, Scan(b + i));
  }
  return JoinPairs(of_a, of_b);
}

// The same for a last row, whose halves take the place of two rows.
HWY_NOINLINE void ScanLastRow(const float* x, size_t width, size_t ahead, Bits& bits) {
  const size_t half = (width + 1) / 2;
  const Bits halves = ScanRows(x, x + width - half, half, ahead);
  bits = JoinPairs(halves, halves);
}

}  // namespace

// A vector's worth of rows is reduced together, as a tree that leaves one row in each lane. That
// takes a third of the operations that reducing each row alone would.
void RowExtremes(const float* x, size_t rows, size_t width, float* lows, float* highs,
                 size_t ahead) {
  for (size_t first = 0; first < rows; first += kLanes) {
    const size_t count = std::min(kLanes, rows - first);
    Bits tree[kLanes / 2];
    size_t nodes = (count + 1) / 2;
    const float* row = x + first * width;
    for (size_t i = 0; i < count / 2; ++i, row += 2 * width) {
      tree[i] = ScanRows(row, row + width, width, ahead);
    }
    if (count % 2 == 1) ScanLastRow(row, width, ahead, tree[count / 2]);
    for (size_t span = 2; span < kLanes; span *= 2) {
      for (size_t i = 0; i < nodes; i += 2) {
        tree[i / 2] = JoinPairs(tree[i], tree[std::min(i + 1, nodes - 1)]);
      }
      nodes = (nodes + 1) / 2;
    }
    hn::StoreU(Low(tree[0]), df, lows + first);
    hn::StoreU(High(tree[0]), df, highs + first);
  }
}

void TakeInExtremes(std::span<const float> x, float* lows, float* highs) {
  const auto low = [](auto /*d*/, auto a, auto b)
                       HWY_ATTR { return Low(Join(BitsOf(a), BitsOf(b))); };
  const auto high = [](auto /*d*/, auto a, auto b)
                        HWY_ATTR { return High(Join(BitsOf(a), BitsOf(b))); };
  Map(std::span(lows, x.size()), Stores::kCached, low, x.data(), lows);
  Map(std::span(highs, x.size()), Stores::kCached, high, x.data(), highs);
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(RowExtremes);
HWY_EXPORT(TakeInExtremes);

void RowExtremes(const float* x, size_t rows, size_t width, float* lows, float* highs,
                 size_t ahead) {
  HWY_DYNAMIC_DISPATCH(RowExtremes)(x, rows, width, lows, highs, ahead);
}

void TakeInExtremes(std::span<const float> x, float* lows, float* highs) {
  HWY_DYNAMIC_DISPATCH(TakeInExtremes)(x, lows, highs);
}

}  // namespace doppio::kernels
#endif
