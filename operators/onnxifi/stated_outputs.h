#pragma once

#include <string>
#include <vector>

#include "doppio/net_spec.h"

namespace doppio {

// How an output's integers are quantized, for a backend that does not report it.
struct StatedOutput {
  Quantization quantization{};
  bool is_signed = false;  // Whether the zero points are those of signed integers.

  // The quantization of integers of that type. Bytes of the other sign are taken to be 128 apart.
  Quantization For(DType dtype) const;
};

// One for each of `names`, from an argument that lists QTensorProtos.
std::vector<StatedOutput> ReadStatedOutputs(const Argument& qtensors,
                                            const std::vector<std::string>& names);

}  // namespace doppio
