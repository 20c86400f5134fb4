#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "doppio/detail/buffer.h"

namespace doppio::kernels {

// The most terms that are added to one float in turn. The rounding errors of such a chain can all
// have one sign, and at this length they stay under 2e-5 of the sum.
inline constexpr int64_t kLongestChain = 512;

// Adds up a longer series of rows, from the sums of its pieces. A kernel writes each of those to
// piece(), and then calls Add.
class LongSum {
 public:
  explicit LongSum(int64_t width) : piece_(width), totals_(width) {
    std::ranges::fill(totals_.span(), 0);
  }

  float* piece() const { return piece_.data(); }
  void Add() {
    for (size_t i = 0; i < totals_.span().size(); ++i) totals_.data()[i] += piece_.data()[i];
  }
  void Store(double factor, float* y) const {
    for (const double total : totals_.span()) *y++ = static_cast<float>(total * factor);
  }

 private:
  Scratch<float> piece_;
  Scratch<double> totals_;
};

}  // namespace doppio::kernels
