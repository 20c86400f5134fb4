#pragma once

#include <cstdint>
#include <optional>

#include "doppio/detail/declaration.h"
#include "doppio/detail/tensor_type.h"

namespace doppio {

// The Int8 operators that only move data may state their output's quantization, which must then be
// the input's.
struct StatedQuantization {
  std::optional<float> scale{};
  std::optional<int64_t> zero_point{};

  void Check(const TensorType& x) const;
  static void Declare(const Declaration<StatedQuantization>& args);
};

}  // namespace doppio
