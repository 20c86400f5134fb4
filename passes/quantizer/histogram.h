#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace doppio::quantizer {

// The real numbers that 8-bit codes are to cover. It always includes 0.
struct Interval {
  float low = 0, high = 0;

  double width() const { return double{high} - low; }
};

// Counts floats in bins that are 3% wide at every magnitude. So it needs no range in advance, and
// an outlier of any size leaves the other values as well resolved as before.
class Histogram {
 public:
  void Add(std::span<const float> values);

  bool finite() const;
  Interval extremes() const { return extremes_; }
  // The interval with the least squared error, once values far beyond all others are left out.
  Interval RobustInterval() const;
  // The RMS error of codes for the interval, over the RMS of the values.
  double RelativeError(Interval interval) const;
  // The counts in equal bins that span the extremes.
  std::vector<int64_t> LinearCounts(int bins) const;

 private:
  struct Bin {
    float centre, outer_edge;
    double count;
  };

  // Those that hold values other than 0, by growing magnitude.
  std::vector<Bin> Bins() const;
  static double SquaredError(std::span<const Bin> bins, Interval interval, double clipping_weight);

  // A bin is a float's sign, its exponent and five bits of its mantissa.
  static constexpr int kDroppedBits = 18;
  static constexpr uint32_t kBins = 1U << (32 - kDroppedBits), kSign = kBins / 2;

  std::vector<int64_t> counts_ = std::vector<int64_t>(kBins);
  Interval extremes_;
};

}  // namespace doppio::quantizer
