#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "doppio/traits.h"

// The traits by which float operators tell the quantizer their 8-bit forms.

namespace doppio::traits {

// The operator multiplies input 0 by a matrix, input 1, and adds an optional bias, input 2.
struct MatrixProduct {
  int64_t axis = 1;           // The axes of input 0 from this one on make up a row.
  bool outputs_first = true;  // Whether the weights are [N, K] rather than [K, N].
  bool flattens = false;      // Whether weights of a higher rank are read as a matrix.
};

// The operator is a convolution that Int8Conv computes from the same arguments.
struct Convolves {
  Order order = Order::kNchw;
  int64_t groups = 1;
  Clamp bounds{};  // Of an activation that is part of it.
};

// The operator has no weights, and has a form that takes and gives quantized tensors.
struct Int8Form {
  std::string type{};  // Empty if that is the operator itself.
  // Whether it computes new values, whose range must be calibrated. Otherwise it only moves codes.
  bool computes = false;
  bool all_inputs = false, all_outputs = false;  // Otherwise only the first holds codes.
  // Set on top of those of the operator's arguments that the form has too.
  std::vector<Argument> args{};
  std::string engine{};
};

// The operator reads rows of a table, input 0.
struct LooksUpRows {
  // If it pools them, it has forms named after it, such as NAMEFused4BitRowwise. Otherwise it
  // copies the rows, of any type, and they can be decoded afterwards.
  bool pools = false;
};

// Setting this argument to 1 makes the operator compute with 8-bit products. It then quantizes its
// weights as it packs them, symmetrically and with a scale for each row.
struct Int8Option {
  const char* argument;
  std::vector<size_t> weights;  // The inputs that are matrices, with a row along the last axis.
};

}  // namespace doppio::traits
