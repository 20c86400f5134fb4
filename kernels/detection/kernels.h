#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "doppio/detail/quantization.h"

namespace doppio::kernels {

struct Box {
  float x1, y1, x2, y2;
};

struct BoxCoding {
  std::array<float, 4> weights;  // Divide the deltas.
  float width, height;           // Of the image, to which results are clipped.
  float margin;                  // 1 if a box includes the pixels at x2 and y2, else 0.
  float scale;                   // Multiplies the results.
};

inline constexpr float kLongestStretch = 4.13516655674F;  // log(1000 / 16).

// Moves and stretches `box` by each group of four deltas, (dx, dy, log dw, log dh).
void DecodeBoxes(const Box& box, const BoxCoding& coding, const float* deltas, std::span<float> y);

// Boxes by coordinate: x1, y1, x2, y2 and area, in rows that lie `pitch` apart.
struct BoxTable {
  const float* rows;
  int64_t pitch, count;
  float margin;
};

// The overlap of two boxes is their intersection over their union. NaN counts as too much.
bool OverlapsAny(const Box& box, float area, const BoxTable& table, float limit);
void Overlaps(const Box& box, float area, const BoxTable& table, float* y);

// The sum of exp(x - offset).
float SumOfExponentials(std::span<const float> x, float offset);

// One of the inputs that a bin mixes along an axis.
struct Tap {
  int64_t index;
  float weight;
};

// Bin i has the taps [starts[i], starts[i + 1]), in ascending order.
struct Bins {
  std::span<const int64_t> starts;
  const Tap* taps;

  int64_t count() const { return std::ssize(starts) - 1; }
  std::span<const Tap> operator[](int64_t i) const {
    return {taps + starts[static_cast<size_t>(i)], taps + starts[static_cast<size_t>(i) + 1]};
  }
};

// One region of one map. Each output is the weighted sum over a row bin and a column bin.
struct Region {
  Bins rows, columns;
  int64_t height, width, channels;
};

void SampleInterleaved(const float* x, const Region& region, float* y);
void SampleQuantized(const uint8_t* x, const Quantization& from, const Region& region,
                     const Quantization& to, uint8_t* y);
// `lines` must hold a row of the map and kLinePadding more floats for each row bin.
inline constexpr int64_t kLinePadding = 16;
void SamplePlanar(const float* x, const Region& region, float* lines, float* y);

}  // namespace doppio::kernels
