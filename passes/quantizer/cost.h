#pragma once

#include <algorithm>

#include "doppio/detail/range.h"
#include "passes/quantizer/layers.h"

// Estimates of what quantizing gains, in cycles of one core with 512-bit vectors and VNNI. They are
// not measured at run time, so that a model quantizes alike on every machine.

namespace doppio::quantizer {

// Of one operator that quantizes or dequantizes so many elements.
inline double ConversionCycles(double elements) { return 100 + elements / 8; }
// What a pool, a sum or a copy saves on so many elements.
inline double FollowerGain(double elements) { return elements / 16; }

// What a product with so many results saves, apart from conversions.
inline double ProductGain(const Product& product, double results) {
  const auto weights = static_cast<double>(product.weights.size());
  const double rows = results / static_cast<double>(product.outputs);
  if (product.depthwise()) return rows * weights * (1.0 / 12 - 1.0 / 20);
  const int64_t groups = product.conv ? product.conv->groups : 1;
  const int64_t columns = groups * RoundUp(product.outputs / groups, 16);
  const double products = rows * static_cast<double>(columns * product.depth);
  // Winograd's algorithm saves a float 3x3 convolution about half of its time.
  const bool winograd = product.conv && product.weights.rank() == 4 && groups == 1 &&
                        std::ranges::count(product.weights.shape(), 3) == 2;
  constexpr double kBytesPerCycle = 32, kInt8Overhead = 200;
  return std::max(products / (winograd ? 64 : 32), 4 * weights / kBytesPerCycle) -
         std::max(products / 112, weights / kBytesPerCycle) - results / 10 - kInt8Overhead;
}

// The cost of choosing ranges at run time, and of quantizing an input of so many elements.
inline double DynamicCycles(const Product& product, double elements) {
  if (product.conv)
    return 2 * ConversionCycles(elements) + 8 * static_cast<double>(product.outputs);
  return elements / 6 + 30 * elements / static_cast<double>(product.depth);
}

// Whether a dynamic product pays for one row, or for a small image.
inline bool PaysWithoutSamples(const Product& product) {
  const double rows = product.conv ? 64 : 1;
  return !product.depthwise() &&
         ProductGain(product, rows * static_cast<double>(product.outputs)) >
             DynamicCycles(product, rows * static_cast<double>(product.depth));
}

}  // namespace doppio::quantizer
