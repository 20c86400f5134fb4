#pragma once

#include <cstdint>
#include <span>

#include "kernels/int8/kernels.h"

// The kernels that multiply 8-bit codes. Their sums are exact modulo 2^32 on every target.
//
// They work on 32-bit words. With VNNI a word holds four operands: uint8 codes of the input, or
// int8 weights. Elsewhere it holds two int16, since the 8-bit instructions there saturate; that
// takes two instructions for half as many products.

namespace doppio::kernels {

// What the current target wants of packed weights.
struct WordFormat {
  int64_t operands = 0;  // In a word: 4 or 2.
  int64_t lanes = 0;     // Words in a vector.
  int64_t panel = 0;     // Columns that one register tile covers; a multiple of `lanes`.
};
WordFormat CurrentWordFormat();

// A number of rows that fills whole register tiles on every target.
inline constexpr int64_t kWholeTiles = 12;

// From the first to just below the second. Every sum that does not saturate then fits a float.
inline constexpr float kFixedPointScales[] = {0x1p-16F, 0.5F};

// Turns the sum of column n into the code of (sum + offsets[n]) * scales[n]. The arrays are
// aligned, and readable up to a whole vector.
struct Requantization {
  const int32_t* offsets;
  const float* scales;
  CodeRange range;
  // Asks for the rounding of Caffe2's default engine, for scales that all equal this one, within
  // kFixedPointScales. With scale = m / 2^s and m in [0.5, 1), it rounds sum * m with ties upward,
  // and then that / 2^s with ties away from 0. If 0, the float product is rounded with ties to
  // even.
  float fixed_point_scale;
};

// A matrix that lies scattered in an image: row i is made of a piece at x + starts[i] + segment for
// each of `segments`. All are counted in bytes.
struct ScatteredRows {
  const uint8_t* x;
  std::span<const int64_t> starts;
  std::span<const int64_t> segments;
  int64_t segment_bytes;
};

// starts[i] = first + i * step.
void ListSteps(int64_t first, int64_t step, std::span<int64_t> starts);

// sums[i] = the sum of the bytes of row i.
void SumRows(const ScatteredRows& rows, int32_t* sums);

struct CodeProduct {
  ScatteredRows rows;  // Each segment is read up to a whole word.
  // Panels one after the other, each as [segment][word][column][operand]. The last may have fewer
  // vectors.
  const int8_t* weights;
  int64_t columns;
  // Unless `row_sums` is null, row_sums[i] * row_sum_factors[n] is added to each sum.
  const int32_t* row_sums;
  const int32_t* row_sum_factors;
  Requantization requantization;
  uint8_t* y;
  int64_t y_stride;
};
void MultiplyCodes(const CodeProduct& product);

void WidenCodes(std::span<const uint8_t> x, int16_t* y);

// A depthwise convolution of one NHWC image. It takes the channels in blocks of 4 * lanes, of which
// the last overlaps the one before it. Within a block, all arrays are in the order of
// DepthwiseChannel. A word holds the operands of one channel in a bundle of consecutive kernel
// rows.
struct DepthwiseImage {
  const uint8_t* x;
  int64_t height, width, channels, output_width;
  int64_t kernel_height, kernel_width, window_width;  // The last with its dilation.
  // The kernel rows in a bundle: WordFormat::operands. Under VNNI it may be 1, for groups of four
  // channels. A word then holds the four inputs of the channel's group.
  int64_t bundle_rows;
  int64_t stride_y, stride_x, dilation_y, pad_top, pad_left;
  uint8_t padding;
  // Block b has the taps first_taps[b] to first_taps[b + 1]. Tap t multiplies a block of `weights`
  // with bundle taps[t] % bundles of column taps[t] / bundles of the window. The taps
  // come in rounds, each of which goes through all columns and bundles in order.
  const int64_t* first_taps;
  const int64_t* taps;
  const int32_t* weights;
  Requantization requantization;
  int32_t* scratch;  // A block for each bundle of each column under kDepthwiseStrip windows.
  uint8_t* y;
};
inline constexpr int64_t kDepthwiseStrip = 32;

// The channel of a block that has the given place in it.
constexpr int64_t DepthwiseChannel(int64_t place, int64_t lanes) {
  return place % lanes / 4 * 16 + place / lanes * 4 + place % 4;
}

// Computes the output rows [first_row, end_row).
void ConvolveDepthwiseCodes(const DepthwiseImage& image, int64_t first_row, int64_t end_row);

}  // namespace doppio::kernels
