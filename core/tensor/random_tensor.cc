#include "doppio/detail/random_tensor.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

namespace doppio {

Tensor RandomTensor(const TensorType& type, double low, double high, uint64_t seed) {
  Tensor tensor(type);
  std::mt19937_64 generator(seed);  // Portable, unlike the standard distributions.
  DispatchNumeric(type.dtype, [&]<class T>(T) {
    for (T& value : tensor.mutable_values<T>()) {
      const double unit = static_cast<double>(generator() >> 11) * 0x1p-53;
      if constexpr (std::is_same_v<T, Half>) {
        value = ToHalf(static_cast<float>(low + unit * (high - low)));
      } else if constexpr (std::is_integral_v<T>) {
        constexpr auto kLeast = static_cast<double>(std::numeric_limits<T>::min());
        constexpr double kMost =
            std::min(static_cast<double>(std::numeric_limits<T>::max()), 0x1p63 - 1024);
        value =
            static_cast<T>(std::clamp(std::floor(low + unit * (high - low + 1)), kLeast, kMost));
      } else {
        value = static_cast<T>(low + unit * (high - low));
      }
    }
  });
  return tensor;
}

}  // namespace doppio
