#pragma once

#include <cstdint>
#include <type_traits>

namespace doppio {

// a + b, where integers wrap around as they do in vectors.
template <class T>
T WrappingSum(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  } else {
    return a + b;
  }
}

}  // namespace doppio
