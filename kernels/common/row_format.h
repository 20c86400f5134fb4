#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#include "doppio/detail/tensor_type.h"

// The layouts of fused rows. A row lies along the last axis of a uint8 tensor, and holds codes
// together with the numbers that decode them. docs/quantization.md has the formulas.

namespace doppio {

static_assert(std::endian::native == std::endian::little, "fused rows are little-endian");

// All formats but kRandom: `codes | scale | bias`, and an element is code * scale + bias. Element i
// lies in byte i * bits / 8, at bit i * bits % 8.
struct RowLayout {
  int bits = 8;
  bool half_scale = false;  // The scale and the bias are float16, not float.

  constexpr int64_t per_byte() const { return 8 / bits; }
  constexpr int64_t trailer_bytes() const { return half_scale ? 4 : 8; }
  constexpr int64_t Width(int64_t row_bytes) const {
    return (row_bytes - trailer_bytes()) * per_byte();
  }
};

constexpr RowLayout LayoutOf(RowFormat format) {
  const int bits = format == RowFormat::k4Bit ? 4 : format == RowFormat::k2Bit ? 2 : 8;
  return {bits, format != RowFormat::k8Bit};
}

struct ScaleBias {
  float scale = 0, bias = 0;
};

// From the end of a row's codes, which need not be aligned.
inline ScaleBias ReadScaleBias(const uint8_t* trailer, bool half_scale) {
  if (half_scale) {
    Half pair[2];
    std::memcpy(pair, trailer, sizeof pair);
    return {ToFloat(pair[0]), ToFloat(pair[1])};
  }
  ScaleBias pair;
  std::memcpy(&pair, trailer, sizeof pair);
  return pair;
}

// kRandom: `u8 bits | u8 unused codes | f32 min | f32 max | codes`. With S bytes of codes, element
// i lies in byte i % S, at bit i / S * bits.
inline constexpr int64_t kRandomRowHeaderBytes = 10;

// Throws unless `rows` can hold rows of `format`: it has a last axis with room for the header or
// trailer, and is not known to be of another format. `name` is the blob's, for the message.
void CheckFusedRows(const TensorType& rows, RowFormat format, std::string_view name);

// The elements in each of the rows, after that check. Not for kRandom, whose rows say it
// themselves.
int64_t FusedRowWidth(const TensorType& rows, RowFormat format, std::string_view name);

}  // namespace doppio
