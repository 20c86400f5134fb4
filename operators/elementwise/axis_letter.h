#pragma once

#include <cstdint>
#include <string_view>

#include "doppio/error.h"

namespace doppio {

// The axis of an old-style broadcast, from the arguments `axis`, `axis_str` and `order`.
inline int64_t AxisByLetter(int64_t axis, std::string_view letter, std::string_view order) {
  if (letter.empty()) return axis;
  DOPPIO_CHECK(axis == -1, "axis and axis_str both name the axis; give one of them");
  const size_t found = order.find(letter);
  DOPPIO_CHECK(letter.size() == 1 && found != std::string_view::npos,
               "axis_str must be a letter of ", Quoted(order), ", not ", Quoted(letter));
  return static_cast<int64_t>(found);
}

}  // namespace doppio
