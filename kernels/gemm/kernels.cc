#include "kernels/gemm/kernels.h"

#include <algorithm>
#include <array>
#include <utility>

#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/kernels.cc"

#include <hwy/foreach_target.h>

#include "kernels/gemm/bounds-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

// The most rows of a tile that is 1, 2, ... vectors wide. Its sums, one row of the panel and one
// value of A fill the vector registers, and its row pointers the others.
#if HWY_TARGET == HWY_AVX2
constexpr std::array kTileRows = {6, 6, 4};
#elif HWY_TARGET == HWY_SSSE3
constexpr std::array kTileRows = {4, 4};
#else
constexpr std::array kTileRows = {8, 8, 8, 6};
#endif
constexpr int64_t kLineBytes = 64;
// Whether a part of a vector is stored as quickly as a whole one.
constexpr bool kHasMasks = HWY_MEM_OPS_MIGHT_FAULT == 0;

// A walk over the upcoming weights, one step for each row of the panel that a tile reads.
struct Lookahead {
  const char* at;
  int64_t step;
};

// Enough for three tiles to fetch as much as each of them reads.
constexpr int64_t PrefetchesPerStep(int64_t vectors) {
  return vectors * kLanes * 4 > 3 * kLineBytes ? 2 : 1;
}

// Stores a tile's last vectors, where the panel's columns end within them.
HWY_NOINLINE void FinishEdge(const PanelProduct& p, int64_t row, int rows, const float* sums) {
  const Floats d;
  const int64_t column = p.width - kLanes, count = p.columns - column;
  const Destination to = p.to.At(row, column);
  const Vector low = hn::Set(d, to.bounds.low), high = hn::Set(d, to.bounds.high);
  for (int r = 0; r < rows; ++r) {
    Finish<true>(hn::Load(d, sums + r * kLanes), to.addend, r * to.addend_stride, low, high,
                 to.y + r * to.stride, count);
  }
}

// Computes the rows [row, end) in tiles of kRows, which reach over one panel or two.
template <int kRows, int kVectors, int kPanelVectors = kVectors>
void MultiplyTiles(const PanelProduct& p, int64_t row, int64_t end, Lookahead& lookahead) {
  const Floats d;
  const char* ahead = lookahead.at;
  const int64_t ahead_step = lookahead.step;
  for (; row < end; row += kRows) {
    const float* a[kRows];
    HWY_UNROLL(8)
    for (int r = 0; r < kRows; ++r) a[r] = p.a[row + r];
    Vector sums[kRows][kVectors];
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) {
      const Vector bias = p.bias != nullptr ? hn::Load(d, p.bias + v * kLanes) : hn::Zero(d);
      HWY_UNROLL(8)
      for (int r = 0; r < kRows; ++r) sums[r][v] = bias;
    }

    const float* b = p.b;
    for (const int64_t run : p.a.runs) {
      for (int64_t k = run, last = run + p.a.run_length; k < last; ++k) {
        Vector weights[kVectors];
        HWY_UNROLL(8)
        for (int v = 0; v < kVectors; ++v) {
          weights[v] =
              hn::Load(d, b + v / kPanelVectors * p.next_panel + v % kPanelVectors * kLanes);
        }
        b += kPanelVectors * kLanes;
        hwy::Prefetch(ahead);
        if constexpr (kRows > 1 && PrefetchesPerStep(kVectors) == 2)
          hwy::Prefetch(ahead + kLineBytes);
        ahead += ahead_step;
        HWY_UNROLL(8)
        for (int r = 0; r < kRows; ++r) {
          const Vector x = hn::Set(d, a[r][k]);
          HWY_UNROLL(8)
          for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(x, weights[v], sums[r][v]);
        }
      }
    }

    const Destination to = p.to.At(row, 0);
    const int64_t in_last = p.columns - (kVectors - 1) * kLanes;
    const bool whole = in_last == kLanes;
    const Vector low = hn::Set(d, to.bounds.low), high = hn::Set(d, to.bounds.high);
    HWY_ALIGN float edge[kRows * kLanes];
    HWY_UNROLL(8)
    for (int r = 0; r < kRows; ++r) {
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) {
        if (v + 1 < kVectors || whole) {
          Finish<false>(sums[r][v], to.addend, r * to.addend_stride + v * kLanes, low, high,
                        to.y + r * to.stride + v * kLanes, kLanes);
        } else if constexpr (kHasMasks) {
          Finish<true>(sums[r][v], to.addend, r * to.addend_stride + v * kLanes, low, high,
                       to.y + r * to.stride + v * kLanes, in_last);
        } else {
          hn::Store(sums[r][v], d, edge + r * kLanes);
        }
      }
    }
    if (!kHasMasks && !whole) FinishEdge(p, row, kRows, edge);
  }
  lookahead.at = ahead;
}

using TileFunction = void (*)(const PanelProduct&, int64_t, int64_t, Lookahead&);
using TilesByHeight = std::array<TileFunction, kTileRows[0]>;

template <int kVectors, int... kRow>
constexpr TilesByHeight TilesOfWidth(std::integer_sequence<int, kRow...>) {
  return {&MultiplyTiles<kRow + 1, kVectors>...};
}
template <int... kVector>
constexpr std::array<TilesByHeight, kTileRows.size()> AllTiles(
    std::integer_sequence<int, kVector...>) {
  return {TilesOfWidth<kVector + 1>(std::make_integer_sequence<int, kTileRows[kVector]>())...};
}
constexpr auto kTiles = AllTiles(std::make_integer_sequence<int, kTileRows.size()>());

// A panel of one column would leave all lanes but one idle, so its vectors run along the depth.
void MultiplyColumn(const PanelProduct& p) {
  const Floats d;
  const Vector low = hn::Set(d, p.to.bounds.low), high = hn::Set(d, p.to.bounds.high);
  const int64_t length = p.a.run_length;
  for (int64_t row = 0; row < p.a.count; ++row) {
    Vector even = hn::Zero(d), odd = even;
    float sum = p.bias != nullptr ? *p.bias : 0;
    const float* b = p.b;
    for (const int64_t run : p.a.runs) {
      const float* a = p.a[row] + run;
      int64_t k = 0;
      for (; k + kLanes <= length; k += kLanes) {
        even = hn::MulAdd(hn::LoadU(d, a + k), hn::LoadU(d, b + k), even);
        std::swap(even, odd);
      }
      for (; k < length; ++k) sum += a[k] * b[k];
      b += length;
    }
    const Destination to = p.to.At(row, 0);
    if (to.addend != nullptr) sum += *to.addend;
    const Vector total = hn::Add(hn::SumOfLanes(d, hn::Add(even, odd)), hn::Set(d, sum));
    *to.y = hn::GetLane(Limit(total, low, high));
  }
}

// Transposes up to kLanes by kLanes values. Each round parts the even lanes from the odd ones.
template <bool kFewColumns, bool kFewRows>
HWY_INLINE void TransposeBlock(const float* from, int64_t from_stride, int64_t rows,
                               int64_t padded_rows, int64_t columns, float* to, int64_t to_stride) {
  const Floats d;
  Vector v[kLanes], parted[kLanes];
  HWY_UNROLL(16)
  for (int r = 0; r < kLanes; ++r) {
    v[r] = r < rows ? LoadLanes<kFewColumns>(from + r * from_stride, columns) : hn::Zero(d);
  }
  HWY_UNROLL(4)
  for (int round = 1; round < kLanes; round *= 2) {
    HWY_UNROLL(8)
    for (int i = 0; i < kLanes / 2; ++i) {
      parted[i] = hn::ConcatEven(d, v[2 * i + 1], v[2 * i]);
      parted[i + kLanes / 2] = hn::ConcatOdd(d, v[2 * i + 1], v[2 * i]);
    }
    HWY_UNROLL(16)
    for (int i = 0; i < kLanes; ++i) v[i] = parted[i];
  }
  HWY_UNROLL(16)
  for (int c = 0; c < kLanes; ++c) {
    if (!kFewColumns || c < columns) StoreLanes<kFewRows>(v[c], to + c * to_stride, padded_rows);
  }
}

}  // namespace

PanelLimits GetPanelLimits() { return {kLanes, static_cast<int64_t>(kTileRows.size())}; }

void MultiplyPanel(const PanelProduct& p) {
  if (p.width == 1) return MultiplyColumn(p);
  const int64_t rows = p.a.count;
  Lookahead lookahead{reinterpret_cast<const char*>(p.b), 0};
  if (p.next_panel != 0) {
    constexpr int kWidest = static_cast<int>(kTileRows.size());
    return MultiplyTiles<1, 2 * kWidest, kWidest>(p, 0, rows, lookahead);
  }
  const size_t kind = static_cast<size_t>(p.width) / kLanes - 1;
  const int64_t most = kTileRows[kind], tiles = rows <= most ? 1 : (rows + most - 1) / most;
  // A single tile reads the weights as one stream, which the CPU prefetches by itself.
  if (tiles > 1 && !p.upcoming.empty()) {
    const auto bytes = static_cast<int64_t>(p.upcoming.size_bytes());
    // With so few tiles, fetching everything early would evict what they still read from L1.
    const int64_t lines = tiles == 2 ? 1 : PrefetchesPerStep(p.width / kLanes);
    lookahead = {reinterpret_cast<const char*>(p.upcoming.data()),
                 std::min(lines * kLineBytes, bytes / (tiles * p.a.depth()))};
  }
  // Tiles of nearly equal heights, since a very low one cannot keep the multipliers busy.
  const int64_t height = tiles == 1 ? rows : rows / tiles;
  const int64_t in_taller = (rows - height * tiles) * (height + 1);
  if (in_taller > 0) kTiles[kind][height](p, 0, in_taller, lookahead);
  kTiles[kind][height - 1](p, in_taller, rows, lookahead);
}

void Transpose(const float* from, int64_t from_stride, int64_t rows, int64_t padded_rows,
               int64_t columns, float* to, int64_t to_stride) {
  for (int64_t r = 0; r < rows; r += kLanes) {
    const int64_t height = std::min<int64_t>(kLanes, padded_rows - r);
    for (int64_t c = 0; c < columns; c += kLanes) {
      const int64_t width = std::min<int64_t>(kLanes, columns - c);
      const float* block = from + r * from_stride + c;
      float* target = to + c * to_stride + r;
      if (height == kLanes && width == kLanes) {
        TransposeBlock<false, false>(block, from_stride, rows - r, height, width, target,
                                     to_stride);
      } else {
        TransposeBlock<true, true>(block, from_stride, rows - r, height, width, target, to_stride);
      }
    }
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(GetPanelLimits);
HWY_EXPORT(MultiplyPanel);
HWY_EXPORT(Transpose);

PanelLimits GetPanelLimits() { return HWY_DYNAMIC_DISPATCH(GetPanelLimits)(); }

void MultiplyPanel(const PanelProduct& product) { HWY_DYNAMIC_DISPATCH(MultiplyPanel)(product); }

void Transpose(const float* from, int64_t from_stride, int64_t rows, int64_t padded_rows,
               int64_t columns, float* to, int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(Transpose)(from, from_stride, rows, padded_rows, columns, to, to_stride);
}

}  // namespace doppio::kernels
#endif
