#pragma once

#include <cstdint>
#include <span>

#include "operators/fused_rowwise/codec.h"

// The header of a row of the format kRandom, and the levels that it stands for.

namespace doppio {

constexpr bool IsRandomBitWidth(int64_t bits) {
  return bits == 1 || bits == 2 || bits == 4 || bits == 8;
}

// What the encoder derives from a row's extremes.
struct RandomLevels {
  float max_field = 0;  // For the header.
  float factor = 0;     // Turns a distance from the row's minimum into steps.
};

// `high - low` must be finite. With stochastic rounding, the levels are those that the decoder
// will compute, and they cover the row closely however small its range is.
RandomLevels ChooseLevels(float low, float high, int bits, bool stochastic);

// The codec that the header of a matrix's first row states. Throws if it is broken.
RowCodec CodecOfRandomRow(std::span<const uint8_t> row);

// The step and the minimum of row number `row`. Throws unless its header agrees with `codec`.
ScaleBias ReadRandomHeader(const RowCodec& codec, const uint8_t* header, int64_t row);

}  // namespace doppio
