#define HWY_WANT_AVX3_DL
#include "operators/int8/product_kernels.h"

#include "doppio/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operators/int8/product_kernels.cc"

#include <hwy/foreach_target.h>

#include "operators/int8/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

// The tiles fill the register file, which has 32 vectors under AVX-512.
constexpr int kPanelVectors = kIntLanes == 16 ? 4 : 2;
constexpr int kTileRows = 6;
constexpr int64_t kPanel = kPanelVectors * kIntLanes;

WordFormat CurrentWordFormat() { return {kOperands, kIntLanes, kPanel}; }

void ListSteps(int64_t first, int64_t step, std::span<int64_t> starts) {
  const hn::ScalableTag<int64_t> d;
  const size_t lanes = hn::Lanes(d);
  size_t i = 0;
  const auto list_until = [&](size_t end) {
    for (; i < end; ++i) starts[i] = first + static_cast<int64_t>(i) * step;
  };
  if (starts.size() >= 4 * lanes) {
    list_until(lanes);
    auto values = hn::LoadU(d, starts.data());
    for (; i + lanes <= starts.size(); i += lanes) {
      values = hn::Add(values, hn::Set(d, static_cast<int64_t>(lanes) * step));
      hn::StoreU(values, d, &starts[i]);
    }
  }
  list_until(starts.size());
}

// Sums of the bytes of kRows rows, which are still spread over the lanes.
template <int kRows>
HWY_INLINE void SumLanes(const ScatteredRows& rows, const int64_t* starts, Ints (&sums)[kRows]) {
  const int64_t whole = (rows.segment_bytes - 1) / kCodeLanes * kCodeLanes;
  Unroll<kRows>([&](auto r) HWY_ATTR { sums[r] = hn::Zero(IntTag()); });
  const auto add = [&](int64_t at, const auto& load) HWY_ATTR {
    Unroll<kRows>([&](auto r) HWY_ATTR {
      sums[r] = hn::Add(sums[r], hn::BitCast(IntTag(), hn::SumsOf8(load(rows.x + starts[r] + at))));
    });
  };
  const auto rest = static_cast<size_t>(rows.segment_bytes - whole);
  for (const int64_t segment : rows.segments) {
    for (int64_t i = 0; i < whole; i += kCodeLanes) {
      add(segment + i, [](const uint8_t* x) HWY_ATTR { return hn::LoadU(CodeTag(), x); });
    }
    add(segment + whole, [&](const uint8_t* x) HWY_ATTR { return LoadFirst(CodeTag(), x, rest); });
  }
}

// The sum of a vector's blocks of 16 bytes.
template <class D>
HWY_INLINE auto SumOfBlocks(D /*tag*/, hn::Vec<D> v) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return v;
  } else {
    const hn::Half<D> half;
    return SumOfBlocks(half, hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

HWY_FLATTEN void SumRows(const ScatteredRows& scattered, int32_t* sums) {
  const ScatteredRows rows = scattered;
  const IntTag d;
  const hn::Repartition<uint64_t, IntTag> d64;
  size_t row = 0;
  for (; row + 4 <= rows.starts.size(); row += 4) {
    Ints four[4];
    SumLanes(rows, &rows.starts[row], four);
    // The odd lanes are empty, so two rows can share a vector.
    const auto pair = [&](Ints a, Ints b) HWY_ATTR {
      return hn::Or(hn::BitCast(d64, a), hn::ShiftLeft<32>(hn::BitCast(d64, b)));
    };
    const auto front = pair(four[0], four[1]), back = pair(four[2], four[3]);
    const Ints blocks = hn::Add(hn::BitCast(d, hn::InterleaveLower(d64, front, back)),
                                hn::BitCast(d, hn::InterleaveUpper(d64, front, back)));
    hn::StoreU(SumOfBlocks(d, blocks), hn::Full128<int32_t>(), sums + row);
  }
  for (; row < rows.starts.size(); ++row) {
    Ints one[1];
    SumLanes(rows, &rows.starts[row], one);
    const auto total = hn::SumOfLanes(d64, hn::BitCast(d64, one[0]));
    sums[row] = static_cast<int32_t>(hn::GetLane(total));
  }
}

void WidenCodes(std::span<const uint8_t> x, int16_t* y) {
  const hn::Rebind<uint8_t, ShortTag> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= x.size(); i += hn::Lanes(d)) {
    hn::StoreU(hn::PromoteTo(ShortTag(), hn::LoadU(d, x.data() + i)), ShortTag(), y + i);
  }
  for (; i < x.size(); ++i) y[i] = x[i];
}

// A word for each lane, from weights of one byte each.
HWY_INLINE Ints LoadWeights(const int8_t* w) {
  if constexpr (kOperands == 4) {
    return hn::BitCast(IntTag(), hn::Load(hn::RebindToSigned<CodeTag>(), w));
  } else {
    const hn::Rebind<int8_t, ShortTag> d;
    return hn::BitCast(IntTag(), hn::PromoteTo(ShortTag(), hn::Load(d, w)));
  }
}

// Stores the first `count` codes, which kVectors vectors of sums gave.
template <int kVectors>
HWY_INLINE void StoreColumns(Codes codes, uint8_t* y, int64_t count) {
  if constexpr (kVectors == 1) {
    StoreUpTo(hn::LowerHalf(hn::LowerHalf(codes)), hn::Half<hn::Half<CodeTag>>(), y, count);
  } else if constexpr (kVectors == 2) {
    StoreUpTo(hn::LowerHalf(codes), hn::Half<CodeTag>(), y, count);
  } else {
    StoreUpTo(codes, CodeTag(), y, count);
  }
}

// Multiplies the rows [row, end), a multiple of kRows, with the panel that begins at `column`.
template <int kRows, int kVectors>
HWY_NOINLINE HWY_FLATTEN void MultiplyTiles(const CodeProduct& product, int64_t column, int64_t row,
                                            int64_t end) {
  const IntTag d;
  const int64_t words = (product.rows.segment_bytes + 3) / 4;
  const int64_t depth = words * std::ssize(product.rows.segments);
  const int8_t* const panel = product.weights + column * depth * kOperands;
  const int32_t* const offsets = product.requantization.offsets + column;
  const float* const scales = product.requantization.scales + column;
  const int64_t count = std::min(product.columns - column, kVectors * kIntLanes);
  const int64_t y_stride = product.y_stride;
  const Encoder encoder = EncoderFor(product.requantization.range);
  const Rescaler rescaler = RescalerFor(product.requantization);

  // Between them, a panel's tiles fetch the next one from memory, at an even pace.
  constexpr bool kPrefetches = kVectors == kPanelVectors && kRows >= 4;
  const int64_t rows = std::ssize(product.rows.starts);
  const int64_t next_columns = std::min(product.columns - column - count, kPanel);
  const int64_t pace = std::min<int64_t>(kOperands * next_columns * kRows / rows, 64);
  const int8_t* ahead = panel + depth * (count * kOperands + pace * (row / kRows));

  for (; row < end; row += kRows) {
    Sums sums[kRows][kVectors];
    Unroll<kRows>([&](auto r) HWY_ATTR {
      Unroll<kVectors>([&](auto v)
                           HWY_ATTR { sums[r][v].Start(hn::Load(d, offsets + v * kIntLanes)); });
    });
    if (product.row_sums != nullptr) {
      Unroll<kRows>([&](auto r) HWY_ATTR {
        const Ints row_sum = hn::Set(d, product.row_sums[row + r]);
        Unroll<kVectors>([&](auto v) HWY_ATTR {
          const Ints factors = hn::Load(d, product.row_sum_factors + column + v * kIntLanes);
          sums[r][v].Start(hn::Add(sums[r][v].Total(), hn::Mul(row_sum, factors)));
        });
      });
    }

    const uint8_t* x[kRows];
    Unroll<kRows>([&](auto r) HWY_ATTR { x[r] = product.rows.x + product.rows.starts[row + r]; });
    const int8_t* w = panel;
    const int64_t* segment = product.rows.segments.data();
    const int64_t* const last_segment = &product.rows.segments.back();
    do {
      int64_t at = *segment;
      const int64_t stop = at + 4 * words;
      do {
        if constexpr (kPrefetches) {
          hwy::Prefetch(ahead);
          ahead += pace;
        }
        Ints weights[kVectors];
        Unroll<kVectors>([&](auto v)
                             HWY_ATTR { weights[v] = LoadWeights(w + v * kIntLanes * kOperands); });
        Unroll<kRows>([&](auto r) HWY_ATTR {
          int32_t word;
          std::memcpy(&word, x[r] + at, sizeof word);
          const Ints operands = hn::Set(d, word);
          Unroll<kVectors>([&](auto v) HWY_ATTR { sums[r][v].Add(operands, weights[v]); });
        });
        w += kVectors * kIntLanes * kOperands;
        at += 4;
      } while (at != stop);
    } while (segment++ != last_segment);

    // Without masks, a partial store is a call, which no sums should have to outlive.
    Codes codes[kRows];
    Unroll<kRows>([&](auto r) HWY_ATTR {
      Ints rounded[kVectors];
      rescaler.Apply(sums[r], scales, rounded);
      codes[r] = encoder.InOrder(rounded[0], rounded[1 % kVectors], rounded[2 % kVectors],
                                 rounded[3 % kVectors]);
    });
    uint8_t* const y = product.y + row * y_stride + column;
    Unroll<kRows>([&](auto r)
                      HWY_ATTR { StoreColumns<kVectors>(codes[r], y + r * y_stride, count); });
  }
}

template <int kVectors>
void MultiplyPanel(const CodeProduct& product, int64_t column) {
  const int64_t rows = std::ssize(product.rows.starts);
  if constexpr (kVectors == kPanelVectors) {
    // Tiles of under four rows wait for their weights, so the last rows are shared out evenly.
    const int64_t tiles = (rows + kTileRows - 1) / kTileRows;
    const int64_t height = rows / tiles;
    const int64_t taller_end = rows % tiles * (height + 1);
    static constexpr decltype(&MultiplyTiles<1, 1>) kByHeight[] = {
        MultiplyTiles<1, kVectors>, MultiplyTiles<2, kVectors>, MultiplyTiles<3, kVectors>,
        MultiplyTiles<4, kVectors>, MultiplyTiles<5, kVectors>, MultiplyTiles<6, kVectors>};
    if (taller_end != 0) kByHeight[height](product, column, 0, taller_end);
    kByHeight[height - 1](product, column, taller_end, rows);
  } else {
    const int64_t whole = rows / kTileRows * kTileRows;
    if (whole != 0) MultiplyTiles<kTileRows, kVectors>(product, column, 0, whole);
    if (whole != 0 && rows - whole > 2) {
      MultiplyTiles<kTileRows, kVectors>(product, column, rows - kTileRows, rows);
    } else if (whole != rows) {
      MultiplyTiles<1, kVectors>(product, column, whole, rows);
    }
  }
}

template <int kVectors>
HWY_INLINE void MultiplyLastPanel(const CodeProduct& product, int64_t column) {
  if (product.columns - column > (kVectors - 1) * kIntLanes) {
    MultiplyPanel<kVectors>(product, column);
  } else if constexpr (kVectors > 1) {
    MultiplyLastPanel<kVectors - 1>(product, column);
  }
}

void MultiplyCodes(const CodeProduct& product) {
  const RoundingScope rounding(product.requantization);
  for (int64_t column = 0; column < product.columns; column += kPanel) {
    MultiplyLastPanel<kPanelVectors>(product, column);
  }
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(CurrentWordFormat);
HWY_EXPORT(ListSteps);
HWY_EXPORT(SumRows);
HWY_EXPORT(MultiplyCodes);
HWY_EXPORT(WidenCodes);

WordFormat CurrentWordFormat() { return HWY_DYNAMIC_DISPATCH(CurrentWordFormat)(); }
void ListSteps(int64_t first, int64_t step, std::span<int64_t> starts) {
  HWY_DYNAMIC_DISPATCH(ListSteps)(first, step, starts);
}
void SumRows(const ScatteredRows& rows, int32_t* sums) {
  HWY_DYNAMIC_DISPATCH(SumRows)(rows, sums);
}
void MultiplyCodes(const CodeProduct& product) { HWY_DYNAMIC_DISPATCH(MultiplyCodes)(product); }
void WidenCodes(std::span<const uint8_t> x, int16_t* y) { HWY_DYNAMIC_DISPATCH(WidenCodes)(x, y); }

}  // namespace doppio::kernels
#endif
