// The kernels of int8 depthwise convolutions. Read once per entry of the table of kernels.
#if defined(DOPPIO_INT8_DEPTHWISE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_INT8_DEPTHWISE_INL_H_
#undef DOPPIO_INT8_DEPTHWISE_INL_H_
#else
#define DOPPIO_INT8_DEPTHWISE_INL_H_
#endif

#include "kernels/int8/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

inline constexpr int kTilePixels = kIntLanes == 16 || (kIntLanes == 4 && kOperands == 4) ? 4 : 2;
// This many output rows go through all blocks of channels while their input is in the cache.
inline constexpr int64_t kRowsAtOnce = 8;

// A word for each channel of a block.
struct Block {
  Ints v[4];
};

// Makes each channel's codes in `rows` the operands of one word.
HWY_INLINE Block Bundle(const Codes (&rows)[kOperands]) {
  const CodeTag d8;
  const hn::Repartition<uint16_t, CodeTag> d16;
  const Codes a = rows[0], c = rows[kOperands / 2];
  const Codes b = kOperands == 4 ? rows[1] : hn::Zero(d8);
  const Codes d = kOperands == 4 ? rows[kOperands - 1] : hn::Zero(d8);
  const auto ab_low = hn::ZipLower(d16, a, b), ab_high = hn::ZipUpper(d16, a, b);
  const auto cd_low = hn::ZipLower(d16, c, d), cd_high = hn::ZipUpper(d16, c, d);
  return {{hn::BitCast(IntTag(), hn::InterleaveLower(d16, ab_low, cd_low)),
           hn::BitCast(IntTag(), hn::InterleaveUpper(d16, ab_low, cd_low)),
           hn::BitCast(IntTag(), hn::InterleaveLower(d16, ab_high, cd_high)),
           hn::BitCast(IntTag(), hn::InterleaveUpper(d16, ab_high, cd_high))}};
}

// Gives each channel the word of its group of four.
HWY_INLINE Block Quads(Codes codes) {
  const Ints words = hn::BitCast(IntTag(), codes);
  return {{hn::Broadcast<0>(words), hn::Broadcast<1>(words), hn::Broadcast<2>(words),
           hn::Broadcast<3>(words)}};
}

// Some output rows of one block, which begins at `channel`.
struct Piece {
  int64_t first_row, end_row, block, channel;
};

// Fills the scratch memory with the words of `columns` input columns from `left` on, for the block
// of channels at `x`, under the windows whose first row is `top`.
HWY_INLINE void BundleRows(const DepthwiseImage& image, const uint8_t* x, int64_t top, int64_t left,
                           int64_t columns, int64_t bundles) {
  const CodeTag d;
  const int64_t channels = image.channels;
  const int64_t begin = std::clamp<int64_t>(-left, 0, columns);
  const int64_t end = std::clamp<int64_t>(image.width - left, begin, columns);
  const Codes padding = hn::Set(d, image.padding);
  const uint8_t* const x_end = image.x + image.height * image.width * channels;
  const int64_t step = bundles * kCodeLanes;
  for (int64_t bundle = 0; bundle < bundles; ++bundle) {
    const uint8_t* rows[kOperands];
    Unroll<kOperands>([&](auto i) HWY_ATTR {
      const int64_t kernel_row = bundle * image.bundle_rows + i;
      const int64_t row = top + kernel_row * image.dilation_y;
      const bool inside = i < image.bundle_rows && kernel_row < image.kernel_height && row >= 0 &&
                          row < image.height;
      rows[i] = inside ? x + row * image.width * channels : nullptr;
    });
    int32_t* to = image.scratch + bundle * kCodeLanes;
    for (int64_t column = 0; column < columns; ++column, to += step) {
      Codes codes[kOperands];
      Unroll<kOperands>([&](auto i) HWY_ATTR {
        const bool inside = rows[i] != nullptr && column >= begin && column < end;
        codes[i] =
            inside ? LoadPixel(rows[i] + (left + column) * channels, channels, x_end) : padding;
        codes[i] = LessInputOffset(codes[i]);
      });
      const Block words =
          kOperands == 4 && image.bundle_rows == 1 ? Quads(codes[0]) : Bundle(codes);
      Unroll<4>([&](auto v) HWY_ATTR { hn::Store(words.v[v], IntTag(), to + v * kIntLanes); });
    }
  }
}

// Computes one block of channels of kPixels pixels, whose windows begin `step` words apart.
template <int kPixels>
HWY_INLINE void ConvolvePixels(const DepthwiseImage& image, int64_t block, const int32_t* words,
                               int64_t step, const Requantizer& requantizer, uint8_t* y) {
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
    StoreFirst(requantizer.Apply<false>(sums[p], scales), CodeTag(), y + p * image.channels,
               image.channels);
  });
}

// For windows of any form. The input passes through the scratch memory.
HWY_NOINLINE HWY_FLATTEN inline void ConvolveAnyWindow(const DepthwiseImage& shared,
                                                       const Piece piece) {
  const DepthwiseImage image = shared;  // A copy, which stores of bytes cannot alias.
  const Requantizer requantizer = RequantizerFor(image.requantization);
  const int64_t bundles = (image.kernel_height + image.bundle_rows - 1) / image.bundle_rows;
  const int64_t step = image.stride_x * bundles * kCodeLanes;
  for (int64_t row = piece.first_row; row < piece.end_row; ++row) {
    for (int64_t first = 0; first < image.output_width; first += kDepthwiseStrip) {
      const int64_t pixels = std::min(kDepthwiseStrip, image.output_width - first);
      BundleRows(image, image.x + piece.channel, row * image.stride_y - image.pad_top,
                 first * image.stride_x - image.pad_left,
                 (pixels - 1) * image.stride_x + image.window_width, bundles);
      uint8_t* const y =
          image.y + (row * image.output_width + first) * image.channels + piece.channel;
      int64_t p = 0;
      for (; p + kTilePixels <= pixels; p += kTilePixels) {
        ConvolvePixels<kTilePixels>(image, piece.block, image.scratch + p * step, step, requantizer,
                                    y + p * image.channels);
      }
      for (; p < pixels; ++p) {
        ConvolvePixels<1>(image, piece.block, image.scratch + p * step, step, requantizer,
                          y + p * image.channels);
      }
    }
  }
}

inline constexpr int kBundlesOf3 = kOperands == 4 ? 1 : 2;

// For windows of 3 by 3 whose weights take kRounds rounds. Each column of the input is bundled
// once, and added to the sums of all the windows that it lies in. With kParts 2, the channels
// fill at most half a vector, and the other half computes the next output row.
template <int kStride, int kRounds, int kParts>
HWY_NOINLINE HWY_FLATTEN void Convolve3x3(const DepthwiseImage& image, const Piece piece) {
  const IntTag d;
  const int64_t channels = image.channels, width = image.width;
  const hn::CappedTag<uint8_t, kCodeLanes / kParts> part;
  const int64_t count = kHasMasks ? channels : kCodeLanes;
  const int32_t* const weights = image.weights + image.first_taps[piece.block] * kCodeLanes;
  const int32_t* const offsets = image.requantization.offsets + piece.block * kCodeLanes;
  const float* const scales = image.requantization.scales + piece.block * kCodeLanes;
  const Requantizer requantizer = RequantizerFor(image.requantization);
  const auto padding = hn::Set(part, image.padding);
  // AVX-512 has the registers to hold a round of weights.
  constexpr int kHeld = kIntLanes == 16 ? 12 : 0;
  Ints held[12];
  Unroll<kHeld>([&](auto i) HWY_ATTR { held[i] = hn::Load(d, weights + i * kIntLanes); });

  for (int64_t row = piece.first_row; row < piece.end_row; row += kParts) {
    const int64_t to_other = std::min(row + kParts, piece.end_row) - 1 - row;
    const uint8_t* rows[3 * kParts];
    Unroll<3 * kParts>([&](auto i) HWY_ATTR {
      const int64_t at =
          (row + i / 3 * to_other) * image.stride_y - image.pad_top + i % 3 * image.dilation_y;
      rows[i] =
          at >= 0 && at < image.height ? image.x + at * width * channels + piece.channel : nullptr;
    });
    int64_t column = -image.pad_left;
    Block words[kBundlesOf3];
    const auto advance = [&]() HWY_ATTR {
      const int64_t at = column++;
      const bool inside = at >= 0 && at < width;
      const auto load = [&](int i) HWY_ATTR {
        return HWY_LIKELY(inside && rows[i] != nullptr)
                   ? LoadFirst(part, rows[i] + at * channels, count)
                   : padding;
      };
      Codes codes[3];
      Unroll<3>([&](auto i) HWY_ATTR {
        if constexpr (kParts == 1) {
          codes[i] = load(i);
        } else {
          codes[i] = hn::Combine(CodeTag(), load(3 + i), load(i));
        }
      });
      Unroll<kBundlesOf3>([&](auto b) HWY_ATTR {
        Codes operands[kOperands];
        Unroll<kOperands>([&](auto i) HWY_ATTR {
          operands[i] = b * kOperands + i < 3 ? LessInputOffset(codes[(b * kOperands + i) % 3])
                                              : hn::Zero(CodeTag());
        });
        words[b] = Bundle(operands);
      });
    };
    // Adds the latest column to quarter v of a window, in which it is number `place`.
    const auto plus_column = [&](Sums sums, int place, int v) HWY_ATTR {
      Unroll<kRounds * kBundlesOf3>([&](auto term) HWY_ATTR {
        const int round = term / kBundlesOf3, bundle = term % kBundlesOf3;
        const int i = ((round * 3 + place) * kBundlesOf3 + bundle) * 4 + v;
        sums.Add(words[bundle].v[v], i < kHeld ? held[i] : hn::Load(d, weights + i * kIntLanes));
      });
      return sums;
    };
    // The sums of the windows that have seen one column, two, and all three.
    Sums one[4], two[4], three[4];
    const auto begin_window = [&](int v) HWY_ATTR {
      one[v].Start(hn::Load(d, offsets + v * kIntLanes));
      one[v] = plus_column(one[v], 0, v);
    };
    const auto middle_column = [&]() HWY_ATTR {
      advance();
      Unroll<4>([&](auto v) HWY_ATTR {
        two[v] = plus_column(one[v], 1, v);
        if constexpr (kStride == 1) begin_window(v);
      });
    };
    advance();
    Unroll<4>(begin_window);
    if constexpr (kStride == 1) middle_column();
    uint8_t* y = image.y + row * image.output_width * channels + piece.channel;
    const auto last_column = [&]() HWY_ATTR {
      Unroll<4>([&](auto v) HWY_ATTR {
        three[v] = plus_column(two[v], 2, v);
        if constexpr (kStride == 1) two[v] = plus_column(one[v], 1, v);
        begin_window(v);
      });
    };
    const auto next_pixel = [&]() HWY_ATTR {
      if constexpr (kStride == 2) middle_column();
      advance();
    };
    const int64_t other_row = to_other * image.output_width * channels;
    const auto store = [&]() HWY_ATTR {
      const Codes codes = requantizer.Apply<false>(three, scales);
      if constexpr (kParts == 1) {
        StoreFirst(codes, part, y, count);
      } else {
        StoreFirst(hn::LowerHalf(part, codes), part, y, count);
        StoreFirst(hn::UpperHalf(part, codes), part, y + other_row, count);
      }
    };
    // A pixel is encoded after the next one's loads, so that neither waits for the other.
    next_pixel();
    last_column();
    for (int64_t left = image.output_width - 1; left > 0; --left, y += channels) {
      next_pixel();
      store();
      last_column();
    }
    store();
  }
}

template <int kParts>
void Choose3x3(const DepthwiseImage& image, const Piece& piece) {
  const int64_t taps = image.first_taps[piece.block + 1] - image.first_taps[piece.block];
  const bool dense = image.stride_x == 1;
  if (taps == 3 * kBundlesOf3) {
    return dense ? Convolve3x3<1, 1, kParts>(image, piece)
                 : Convolve3x3<2, 1, kParts>(image, piece);
  }
  if constexpr (kOperands == 4 && !kPairsSaturate) {
    if (taps == 6) {
      return dense ? Convolve3x3<1, 2, kParts>(image, piece)
                   : Convolve3x3<2, 2, kParts>(image, piece);
    }
  }
  ConvolveAnyWindow(image, piece);
}

inline void ConvolvePiece(const DepthwiseImage& image, const Piece& piece) {
  if (image.bundle_rows == kOperands && image.kernel_height == 3 && image.kernel_width == 3 &&
      image.window_width == 3 && image.stride_x <= 2) {
    if constexpr (kOperands == 4 && kIntLanes > 4) {
      if (image.channels == kCodeLanes / 2 || (kHasMasks && image.channels < kCodeLanes / 2)) {
        return Choose3x3<2>(image, piece);
      }
    }
    if (kHasMasks || image.channels >= kCodeLanes) return Choose3x3<1>(image, piece);
  }
  ConvolveAnyWindow(image, piece);
}

inline void ConvolveDepthwiseCodes(const DepthwiseImage& image, int64_t first_row,
                                   int64_t end_row) {
  const RoundingScope rounding(image.requantization);
  const int64_t last_channel = std::max<int64_t>(image.channels - kCodeLanes, 0);
  for (int64_t row = first_row; row < end_row; row += kRowsAtOnce) {
    for (int64_t block = 0; block * kCodeLanes < image.channels; ++block) {
      ConvolvePiece(image, {row, std::min(row + kRowsAtOnce, end_row), block,
                            std::min(block * kCodeLanes, last_channel)});
    }
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
