#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "doppio/detail/declaration.h"
#include "doppio/detail/quantization.h"

namespace doppio {

// How the engine DNNLOWP chooses a uint8 scale and zero point for floats.
struct RangeRules {
  bool preserve_sparsity = false, power_of_two = false;
  std::string kind = "min_max";
  int64_t precision = 8;

  static void DeclareForActivations(const Declaration<RangeRules>& args);
  static void DeclareForWeights(const Declaration<RangeRules>& args);

  struct Choice {
    float scale;
    int32_t zero_point;
  };
  // Throws if a value is not finite, or the arguments ask for another method.
  Choice Choose(std::span<const float> values) const;
};

}  // namespace doppio
