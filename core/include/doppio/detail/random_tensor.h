#pragma once

#include <cstdint>

#include "doppio/tensor.h"

namespace doppio {

// Uniform values between finite bounds: floats in [low, high), integers in [low, high] as far as
// the dtype reaches. The same on every system.
DOPPIO_API Tensor RandomTensor(const TensorType& type, double low, double high, uint64_t seed = 1);

}  // namespace doppio
