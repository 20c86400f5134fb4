#include <algorithm>
#include <functional>

#include "doppio/buffer.h"
#include "doppio/shape.h"
#include "doppio/simd_targets.h"
#include "operators/reduce/ranking.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operators/reduce/ranking_kernels.cc"
#include <hwy/foreach_target.h>

#include "operators/common/row_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<float> df;
constexpr hn::ScalableTag<int32_t> di;
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(di));
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;

// Integers that are in the order of the floats, and all above INT32_MIN.
HWY_INLINE Ints KeysOf(hn::Vec<hn::ScalableTag<float>> v) {
  const Ints bits = hn::BitCast(di, hn::Add(v, hn::Zero(df)));  // The sum turns -0 into 0.
  const Ints top = hn::Set(di, INT32_MAX);
  const Ints keys = hn::Xor(bits, hn::And(hn::BroadcastSignBit(bits), top));
  return hn::IfThenElse(hn::RebindMask(di, hn::Eq(v, v)), keys, top);
}

// Lists of keys and of the items that they stand for, each with room for a further vector.
struct Candidates {
  int32_t *keys, *items;
  int64_t count;
};

// An item's place is the number of those that beat it. That takes quadratic time but no branch.
constexpr int64_t kMostCounted = 32 * kLanes;

void OrderByCounting(const Candidates& all, std::span<int32_t> best) {
  const int32_t *const keys = all.keys, *const items = all.items;
  const int64_t count = all.count;
  int32_t ordered[kMostCounted];
  for (int64_t first = 0; first < count; first += kLanes) {
    const int64_t end = std::min(first + kLanes, count);
    const Ints own = hn::LoadU(di, keys + first);
    Ints place = hn::Zero(di);
    const auto count_over = [&](int64_t from, int64_t to, const auto& bar) HWY_ATTR {
      const auto beats = [&](size_t i) HWY_ATTR {
        return hn::VecFromMask(di, hn::Gt(hn::Set(di, keys[from + i]), bar(i)));
      };
      if (from < to) place = hn::Sub(place, FoldVectors<Summing>(to - from, beats));
    };
    // An earlier item wins with an equal key too, so the bar for it is one lower.
    const Ints lower = hn::Sub(own, hn::Set(di, 1));
    count_over(0, first, [&](size_t) HWY_ATTR { return lower; });
    count_over(first, end, [&](size_t i) HWY_ATTR {
      const auto earlier = hn::Lt(hn::Set(di, static_cast<int32_t>(i)), hn::Iota(di, 0));
      return hn::IfThenElse(earlier, lower, own);
    });
    count_over(end, count, [&](size_t) HWY_ATTR { return own; });
    HWY_ALIGN int32_t places[kLanes];
    hn::Store(place, di, places);
    for (int64_t i = first; i < end; ++i) ordered[places[i - first]] = items[i];
  }
  std::copy_n(ordered, best.size(), best.begin());
}

void OrderBySorting(const Candidates& all, std::span<int32_t> best) {
  const Scratch<int64_t> scratch(all.count);
  int64_t* const pairs = scratch.data();
  for (int64_t i = 0; i < all.count; ++i) pairs[i] = int64_t{all.keys[i]} << 32 | (INT32_MAX - i);
  std::nth_element(pairs, pairs + best.size(), pairs + all.count, std::greater<>());
  std::sort(pairs, pairs + best.size(), std::greater<>());
  for (size_t i = 0; i < best.size(); ++i) best[i] = all.items[INT32_MAX - (pairs[i] & INT32_MAX)];
}

// Gives the items with the largest keys, in order.
void Order(const Candidates& all, std::span<int32_t> best) {
  all.count <= kMostCounted ? OrderByCounting(all, best) : OrderBySorting(all, best);
}

// A key that at least `best.size()` values of `x` reach, and seldom many more: with `x` seen as a
// matrix of `columns`, that of the column whose largest value has this rank. Overwrites `best`.
int32_t FindBar(std::span<const float> x, int64_t columns, int32_t* largest,
                std::span<int32_t> best) {
  constexpr int64_t kBand = 16;  // Rows that are read side by side.
  const int64_t rows = std::ssize(x) / columns;
  for (int64_t row = 0; row < rows; row += kBand) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      const float* const top = x.data() + row * columns + column;
      const auto keys = [&](size_t i) HWY_ATTR { return KeysOf(hn::LoadU(df, top + i * columns)); };
      const Ints most = FoldVectors<Selecting<true, false>>(std::min(kBand, rows - row), keys);
      hn::StoreU(row == 0 ? most : hn::Max(most, hn::LoadU(di, largest + column)), di,
                 largest + column);
    }
  }
  Order({largest, largest, columns}, best);
  return best.back();
}

// For no more values than a vector has lanes, each of which is compared with all at once.
void FindInOneVector(std::span<const float> x, std::span<int32_t> positions) {
  const Ints keys = KeysOf(LoadFirst(df, x.data(), x.size()));
  const Ints lower = hn::Sub(keys, hn::Set(di, 1)), lanes = hn::Iota(di, 0);
  Ints ordered = hn::Zero(di);
  for (int32_t i = 0; i < std::ssize(x); ++i) {
    const Ints position = hn::Set(di, i);
    const Ints key = hn::TableLookupLanes(lower, hn::IndicesFromVec(di, position));
    const auto better = hn::Gt(hn::IfThenElse(hn::Lt(lanes, position), keys, lower), key);
    const size_t place = hn::CountTrue(di, hn::And(better, hn::FirstN(di, x.size())));
    ordered =
        hn::IfThenElse(hn::Eq(lanes, hn::Set(di, static_cast<int32_t>(place))), position, ordered);
  }
  StoreFirst(ordered, di, positions.data(), positions.size());
}

void FindInMany(std::span<const float> x, std::span<int32_t> positions) {
  const int64_t size = std::ssize(x), room = RoundUp(size, kLanes) + kLanes;
  const Scratch<int32_t> lists(2 * room);
  Candidates all{lists.data(), lists.data() + room, 0};
  const int64_t columns = RoundUp(2 * std::ssize(positions), kLanes);
  const Ints bar =
      hn::Set(di, size >= 2 * columns ? FindBar(x, columns, all.keys, positions) - 1 : INT32_MIN);
  const auto admit = [&](int64_t first, Ints keys, auto inside) HWY_ATTR {
    const auto passes = hn::And(hn::Gt(keys, bar), inside);
    const Ints items = hn::Add(hn::Iota(di, 0), hn::Set(di, static_cast<int32_t>(first)));
    hn::StoreU(hn::Compress(keys, passes), di, all.keys + all.count);
    hn::StoreU(hn::Compress(items, passes), di, all.items + all.count);
    all.count += static_cast<int64_t>(hn::CountTrue(di, passes));
  };
  // Where few pass, a branch is predictable enough to pay.
  const bool few_pass = size > 8 * kLanes * std::ssize(positions);
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) {
    const Ints keys = KeysOf(hn::LoadU(df, x.data() + i));
    if (!few_pass || !hn::AllFalse(di, hn::Gt(keys, bar))) admit(i, keys, hn::Eq(keys, keys));
  }
  const auto rest = static_cast<size_t>(size - i);
  admit(i, KeysOf(LoadFirst(df, x.data() + i, rest)), hn::FirstN(di, rest));
  Order(all, positions);
}

}  // namespace

void FindLargest(std::span<const float> x, std::span<int32_t> positions) {
  if (positions.empty()) return;
  std::ssize(x) <= kLanes ? FindInOneVector(x, positions) : FindInMany(x, positions);
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(FindLargest);
void FindLargest(std::span<const float> x, std::span<int32_t> positions) {
  HWY_DYNAMIC_DISPATCH(FindLargest)(x, positions);
}

}  // namespace doppio::kernels
#endif
