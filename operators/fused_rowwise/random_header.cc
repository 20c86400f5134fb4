#include "operators/fused_rowwise/random_header.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace doppio {
namespace {

// Caffe2's decoder adds this to the step, and stored rows depend on it.
constexpr double kEpsilon = 1e-8;
// Below this step, kEpsilon would waste more than 1% of the levels.
constexpr float kSmallStep = 1e-6f;

float TopCode(int bits) { return static_cast<float>((1 << bits) - 1); }

double UnroundedStep(float low, float max_field, int bits) {
  return static_cast<double>((max_field - low) / TopCode(bits)) + kEpsilon;
}

float DecodedStep(float low, float max_field, int bits) {
  return static_cast<float>(UnroundedStep(low, max_field, bits));
}

// The max field that cancels kEpsilon, rounded up until the levels reach `high`. They do so at
// `high` itself at the latest.
float CancelEpsilon(float low, float high, int bits) {
  const double top = TopCode(bits), range = static_cast<double>(high) - low;
  // Near zero floats are too dense for the next one to change the decoder's difference.
  const auto least_change = static_cast<float>(std::max(range, kEpsilon * top) * 0x1p-24);
  auto field = static_cast<float>(high - kEpsilon * top);
  while (field < high && DecodedStep(low, field, bits) * top < range) {
    field = std::max(std::nextafter(field, high), field + least_change);
  }
  return std::min(field, high);
}

}  // namespace

RandomLevels ChooseLevels(float low, float high, int bits, bool stochastic) {
  if (!stochastic) return {high, static_cast<float>(1.0 / UnroundedStep(low, high, bits))};
  const bool small = low < high && high - low < kSmallStep * TopCode(bits);
  const float field = small ? CancelEpsilon(low, high, bits) : high;
  return {field, 1.0f / DecodedStep(low, field, bits)};
}

RowCodec CodecOfRandomRow(std::span<const uint8_t> row) {
  const int bits = row[0], unused = row[1];
  DOPPIO_CHECK(IsRandomBitWidth(bits),
               "row 0 has a broken header: expected a bit width of 1, 2, 4 or 8 but got ", bits);
  const int64_t codes = (std::ssize(row) - kRandomRowHeaderBytes) * (8 / bits);
  DOPPIO_CHECK(unused < 8 / bits && unused <= codes, "row 0 has a broken header: ", unused,
               " unused codes are too many for ", codes, " codes of ", bits, " bits");
  return {RowFormat::kRandom, bits, codes - unused};
}

ScaleBias ReadRandomHeader(const RowCodec& codec, const uint8_t* header, int64_t row) {
  const int64_t unused = codec.code_bytes() * codec.per_byte() - codec.width;
  DOPPIO_CHECK(header[0] == codec.bits && header[1] == unused, "expected every row to have ",
               codec.bits, " bits and ", unused, " unused codes, but the header of row ", row,
               " says ", header[0], " and ", header[1]);
  float fields[2];
  std::memcpy(fields, header + 2, sizeof fields);
  const float step = DecodedStep(fields[0], fields[1], codec.bits);
  DOPPIO_CHECK(std::isfinite(step), "row ", row, " has a broken header: expected a finite range ",
               "but got [", fields[0], ", ", fields[1], "]");
  return {step, fields[0]};
}

}  // namespace doppio
