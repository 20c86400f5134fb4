// The kernel of MultiplyCodes. Read once per target.
#if defined(DOPPIO_INT8_MULTIPLY_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_INT8_MULTIPLY_INL_H_
#undef DOPPIO_INT8_MULTIPLY_INL_H_
#else
#define DOPPIO_INT8_MULTIPLY_INL_H_
#endif

#include "kernels/int8/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

// The tiles fill the register file, which has 32 vectors under AVX-512.
inline constexpr int kPanelVectors = kIntLanes == 16 ? 4 : 2;
inline constexpr int kTileRows = 6;
inline constexpr int64_t kPanel = kPanelVectors * kIntLanes;

inline WordFormat CurrentWordFormat() { return {kOperands, kIntLanes, kPanel}; }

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
    StoreFirst(hn::LowerHalf(hn::LowerHalf(codes)), hn::Half<hn::Half<CodeTag>>(), y, count);
  } else if constexpr (kVectors == 2) {
    StoreFirst(hn::LowerHalf(codes), hn::Half<CodeTag>(), y, count);
  } else {
    StoreFirst(codes, CodeTag(), y, count);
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

    // Two sums would wait for their own multiply-adds, so they take turns with two more.
    constexpr bool kTakesTurns = kOperands == 4 && kRows == 1 && kVectors == 2;
    Sums resting[kVectors];
    Unroll<kVectors>([&](auto v) HWY_ATTR { resting[v].Start(hn::Zero(d)); });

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
        if constexpr (kTakesTurns) {
          Unroll<kVectors>([&](auto v) HWY_ATTR {
            const Sums latest = sums[0][v];
            sums[0][v] = resting[v];
            resting[v] = latest;
          });
        }
        w += kVectors * kIntLanes * kOperands;
        at += 4;
      } while (at != stop);
    } while (segment++ != last_segment);
    if constexpr (kTakesTurns) {
      Unroll<kVectors>([&](auto v) HWY_ATTR {
        sums[0][v].Start(hn::Add(sums[0][v].Total(), resting[v].Total()));
      });
    }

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

inline void MultiplyCodes(const CodeProduct& product) {
  const RoundingScope rounding(product.requantization);
  for (int64_t column = 0; column < product.columns; column += kPanel) {
    MultiplyLastPanel<kPanelVectors>(product, column);
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
