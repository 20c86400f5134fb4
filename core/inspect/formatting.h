#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>

namespace doppio::formatting {

// The text, then spaces up to `width`; at least one.
inline std::string Padded(std::string text, size_t width) {
  text.resize(std::max(width, text.size() + 1), ' ');
  return text;
}

// Rounds to a number of decimal places.
inline double Rounded(double value, int decimals) {
  const double factor = std::pow(10, decimals);
  return std::round(value * factor) / factor;
}

}  // namespace doppio::formatting
