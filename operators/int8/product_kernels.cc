#define HWY_WANT_AVX3_DL
#include "operators/int8/product_kernels.h"

#include "doppio/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operators/int8/product_kernels.cc"

#include <hwy/foreach_target.h>

#include "operators/int8/codes-inl.h"

// Highway 1.0.3 checks for AVX-512 VNNI on this target, but does not tell the compiler.
#if HWY_TARGET == HWY_AVX3_DL && !defined(HWY_TARGET_STR_AVX3_DL)
#undef HWY_TARGET_STR
#define HWY_TARGET_STR \
  HWY_TARGET_STR_AVX3  \
      ",vpclmulqdq,avx512vbmi,avx512vbmi2,vaes,avxvnni,avx512bitalg,avx512vpopcntdq,avx512vnni"
#endif

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

// Calls `f(i)` for each constant i below kCount. Unlike a loop that the compiler unrolls, this lets
// arrays of vectors live in registers.
template <int kCount, class F>
HWY_INLINE void Unroll(const F& f) {
  if constexpr (kCount > 0) {
    Unroll<kCount - 1>(f);
    f(std::integral_constant<int, kCount - 1>());
  }
}

// Sums adds up, in each lane, the products of the operands of two words.
#if HWY_TARGET == HWY_AVX3_DL
constexpr int kOperands = 4;

struct Sums {
  __v16si total;  // The instruction's own type: around any other, GCC 12 copies each sum twice.

  HWY_INLINE void Start(Ints value) { total = reinterpret_cast<__v16si>(value.raw); }
  HWY_INLINE void Add(Ints x, Ints w) {
    Start(Ints{_mm512_dpbusd_epi32(Total().raw, x.raw, w.raw)});
  }
  HWY_INLINE Ints Total() const { return Ints{reinterpret_cast<__m512i>(total)}; }
};
#else
constexpr int kOperands = 2;

// Has the value computed here, into a register. Left alone, GCC 12 gathers a tile's multiplications
// ahead of their additions and keeps sums twice, and both spill the tile to memory.
HWY_INLINE Ints Pinned(Ints v) {
#if HWY_ARCH_X86 && HWY_COMPILER_GCC
  __asm__ volatile("" : "+v"(v.raw));
#endif
  return v;
}

struct Sums {
  Ints start, first, second;

  HWY_INLINE void Start(Ints value) {
    start = value;
    first = second = hn::Zero(IntTag());
  }
  HWY_INLINE void Add(Ints x, Ints w) {
    first = Pinned(hn::ReorderWidenMulAccumulate(IntTag(), hn::BitCast(ShortTag(), x),
                                                 hn::BitCast(ShortTag(), w), first, second));
  }
  HWY_INLINE Ints Total() const {
    return hn::Add(start, hn::RearrangeToOddPlusEven(Pinned(first), second));
  }
};
#endif

// The tiles fill the register file, which has 32 vectors under AVX-512.
constexpr int kPanelVectors = kIntLanes == 16 ? 4 : 2;
constexpr int kTileRows = kOperands == 4 ? 6 : 4;
constexpr int kDepthwisePixels = kIntLanes == 16 ? 4 : 2;
constexpr int64_t kPanel = kPanelVectors * kIntLanes;

WordFormat CurrentWordFormat() { return {kOperands, kIntLanes, kPanel}; }

void SumRows(const ScatteredRows& scattered, int32_t* sums) {
  const ScatteredRows rows = scattered;
  const hn::Repartition<uint64_t, CodeTag> d;
  const int64_t whole = rows.segment_bytes / kCodeLanes * kCodeLanes;
  const int64_t rest = rows.segment_bytes - whole;
  for (const int64_t start : rows.starts) {
    auto sum = hn::Zero(d);
    for (const int64_t segment : rows.segments) {
      const uint8_t* const x = rows.x + start + segment;
      for (int64_t i = 0; i < whole; i += kCodeLanes) {
        sum = hn::Add(sum, hn::SumsOf8(hn::LoadU(CodeTag(), x + i)));
      }
      if (rest != 0) sum = hn::Add(sum, hn::SumsOf8(LoadFirst(CodeTag(), x + whole, rest)));
    }
    *sums++ = static_cast<int32_t>(hn::GetLane(hn::SumOfLanes(d, sum)));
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
  const int32_t* const panel = product.weights + column * depth;
  const int32_t* const offsets = product.requantization.offsets + column;
  const float* const scales = product.requantization.scales + column;
  const int64_t count = std::min(product.columns - column, kVectors * kIntLanes);
  const int64_t y_stride = product.y_stride;
  const Encoder encoder = EncoderFor(product.requantization.range);

  for (; row < end; row += kRows) {
    Sums sums[kRows][kVectors];
    Unroll<kRows>([&](auto r) HWY_ATTR {
      Unroll<kVectors>([&](auto v)
                           HWY_ATTR { sums[r][v].Start(hn::Load(d, offsets + v * kIntLanes)); });
    });
    if (kOperands == 4 && product.row_sums != nullptr) {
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
    const int32_t* w = panel;
    const int64_t* segment = product.rows.segments.data();
    const int64_t* const last_segment = &product.rows.segments.back();
    do {
      int64_t at = *segment;
      const int64_t stop = at + 4 * words;
      do {
        Ints weights[kVectors];
        Unroll<kVectors>([&](auto v) HWY_ATTR { weights[v] = hn::Load(d, w + v * kIntLanes); });
        Unroll<kRows>([&](auto r) HWY_ATTR {
          int32_t word;
          std::memcpy(&word, x[r] + at, sizeof word);
          const Ints operands = hn::Set(d, word);
          Unroll<kVectors>([&](auto v) HWY_ATTR { sums[r][v].Add(operands, weights[v]); });
        });
        w += kVectors * kIntLanes;
        at += 4;
      } while (at != stop);
    } while (segment++ != last_segment);

    uint8_t* const y = product.y + row * y_stride + column;
    Unroll<kRows>([&](auto r) HWY_ATTR {
      Ints rounded[kVectors];
      Unroll<kVectors>([&](auto v) HWY_ATTR {
        rounded[v] = Rescale(sums[r][v].Total(), hn::Load(RealTag(), scales + v * kIntLanes));
      });
      const Codes codes = encoder.InOrder(rounded[0], rounded[1 % kVectors], rounded[2 % kVectors],
                                          rounded[3 % kVectors]);
      StoreColumns<kVectors>(codes, y + r * y_stride, count);
    });
  }
}

template <int kVectors>
void MultiplyPanel(const CodeProduct& product, int64_t column) {
  const int64_t rows = std::ssize(product.rows.starts);
  if constexpr (kOperands == 4 && kVectors == kPanelVectors) {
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
  for (int64_t column = 0; column < product.columns; column += kPanel) {
    MultiplyLastPanel<kPanelVectors>(product, column);
  }
}

// Stores a block of words, each with one channel's bytes of a, b, c and d.
HWY_INLINE void StoreWords(Codes a, Codes b, Codes c, Codes d, int32_t* to) {
  const CodeTag d8;
  const hn::Repartition<uint16_t, CodeTag> d16;
  const auto store = [&](auto ab, auto cd, int32_t* half) HWY_ATTR {
    hn::Store(hn::BitCast(IntTag(), hn::InterleaveLower(d16, ab, cd)), IntTag(), half);
    hn::Store(hn::BitCast(IntTag(), hn::InterleaveUpper(d16, ab, cd)), IntTag(), half + kIntLanes);
  };
  store(hn::ZipLower(d16, a, b), hn::ZipLower(d16, c, d), to);
  store(hn::BitCast(d16, hn::InterleaveUpper(d8, a, b)),
        hn::BitCast(d16, hn::InterleaveUpper(d8, c, d)), to + 2 * kIntLanes);
}

// Fills the scratch memory with the words of `columns` input columns from `left` on, for the block
// of channels at `x`, under the windows whose first row is `top`.
HWY_INLINE void BundleRows(const DepthwiseImage& image, const uint8_t* x, int64_t top, int64_t left,
                           int64_t columns, int64_t bundles) {
  const CodeTag d;
  const int64_t channels = image.channels;
  const int64_t begin = std::clamp<int64_t>(-left, 0, columns);
  const int64_t end = std::clamp<int64_t>(image.width - left, begin, columns);
  const Codes padding = hn::Set(d, image.padding);
  const Ints padding_words = hn::Set(
      IntTag(), static_cast<int32_t>(image.padding * (kOperands == 4 ? 0x01010101U : 0x00010001U)));
  const int64_t step = bundles * kCodeLanes;
  for (int64_t bundle = 0; bundle < bundles; ++bundle) {
    const uint8_t* rows[kOperands];
    Unroll<kOperands>([&](auto i) HWY_ATTR {
      const int64_t kernel_row = bundle * kOperands + i;
      const int64_t row = top + kernel_row * image.dilation_y;
      const bool inside = kernel_row < image.kernel_height && row >= 0 && row < image.height;
      rows[i] = inside ? x + row * image.width * channels : nullptr;
    });
    int32_t* to = image.scratch + bundle * kCodeLanes;
    for (int64_t column = 0; column < columns; ++column, to += step) {
      if (column < begin || column >= end) {
        Unroll<4>([&](auto v) HWY_ATTR { hn::Store(padding_words, IntTag(), to + v * kIntLanes); });
        continue;
      }
      Codes codes[kOperands];
      Unroll<kOperands>([&](auto i) HWY_ATTR {
        codes[i] = rows[i] ? LoadUpTo(d, rows[i] + (left + column) * channels, channels) : padding;
      });
      if constexpr (kOperands == 4) {
        StoreWords(codes[0], codes[1], codes[2 % kOperands], codes[3 % kOperands], to);
      } else {
        StoreWords(codes[0], hn::Zero(d), codes[1], hn::Zero(d), to);
      }
    }
  }
}

// Computes one block of channels of kPixels pixels, whose windows begin `step` words apart.
template <int kPixels>
HWY_INLINE void ConvolvePixels(const DepthwiseImage& image, int64_t block, const int32_t* words,
                               int64_t step, const Encoder& encoder, uint8_t* y) {
  const IntTag d;
  const int32_t* const offsets = image.requantization.offsets + block * kCodeLanes;
  const float* const scales = image.requantization.scales + block * kCodeLanes;
  Sums sums[kPixels][4];
  Unroll<4>([&](auto v) HWY_ATTR {
    Unroll<kPixels>([&](auto p)
                        HWY_ATTR { sums[p][v].Start(hn::Load(d, offsets + v * kIntLanes)); });
  });
  int64_t tap = image.first_taps[block];
  do {
    const int32_t* const x = words + image.taps[tap] * kCodeLanes;
    Unroll<4>([&](auto v) HWY_ATTR {
      const Ints w = hn::Load(d, image.weights + tap * kCodeLanes + v * kIntLanes);
      Unroll<kPixels>(
          [&](auto p) HWY_ATTR { sums[p][v].Add(hn::Load(d, x + p * step + v * kIntLanes), w); });
    });
  } while (++tap != image.first_taps[block + 1]);
  Unroll<kPixels>([&](auto p) HWY_ATTR {
    Ints rounded[4];
    Unroll<4>([&](auto v) HWY_ATTR {
      rounded[v] = Rescale(sums[p][v].Total(), hn::Load(RealTag(), scales + v * kIntLanes));
    });
    StoreUpTo(encoder.Quarters(rounded[0], rounded[1], rounded[2], rounded[3]), CodeTag(),
              y + p * image.channels, image.channels);
  });
}

HWY_FLATTEN void ConvolveDepthwiseCodes(const DepthwiseImage& shared, int64_t first_row,
                                        int64_t end_row) {
  const DepthwiseImage image = shared;  // A copy, which stores of bytes cannot alias.
  const Encoder encoder = EncoderFor(image.requantization.range);
  const int64_t bundles = (image.kernel_height + kOperands - 1) / kOperands;
  const int64_t step = image.stride_x * bundles * kCodeLanes;
  const int64_t last_channel = std::max<int64_t>(image.channels - kCodeLanes, 0);
  for (int64_t row = first_row; row < end_row; ++row) {
    for (int64_t first = 0; first < image.output_width; first += kDepthwiseStrip) {
      const int64_t pixels = std::min(kDepthwiseStrip, image.output_width - first);
      for (int64_t block = 0; block * kCodeLanes < image.channels; ++block) {
        const int64_t channel = std::min(block * kCodeLanes, last_channel);
        BundleRows(image, image.x + channel, row * image.stride_y - image.pad_top,
                   first * image.stride_x - image.pad_left,
                   (pixels - 1) * image.stride_x + image.window_width, bundles);
        uint8_t* const y = image.y + (row * image.output_width + first) * image.channels + channel;
        int64_t p = 0;
        for (; p + kDepthwisePixels <= pixels; p += kDepthwisePixels) {
          ConvolvePixels<kDepthwisePixels>(image, block, image.scratch + p * step, step, encoder,
                                           y + p * image.channels);
        }
        for (; p < pixels; ++p) {
          ConvolvePixels<1>(image, block, image.scratch + p * step, step, encoder,
                            y + p * image.channels);
        }
      }
    }
  }
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(CurrentWordFormat);
HWY_EXPORT(SumRows);
HWY_EXPORT(MultiplyCodes);
HWY_EXPORT(WidenCodes);
HWY_EXPORT(ConvolveDepthwiseCodes);

WordFormat CurrentWordFormat() { return HWY_DYNAMIC_DISPATCH(CurrentWordFormat)(); }
void SumRows(const ScatteredRows& rows, int32_t* sums) {
  HWY_DYNAMIC_DISPATCH(SumRows)(rows, sums);
}
void MultiplyCodes(const CodeProduct& product) { HWY_DYNAMIC_DISPATCH(MultiplyCodes)(product); }
void WidenCodes(std::span<const uint8_t> x, int16_t* y) { HWY_DYNAMIC_DISPATCH(WidenCodes)(x, y); }
void ConvolveDepthwiseCodes(const DepthwiseImage& image, int64_t first_row, int64_t end_row) {
  HWY_DYNAMIC_DISPATCH(ConvolveDepthwiseCodes)(image, first_row, end_row);
}

}  // namespace doppio::kernels
#endif
