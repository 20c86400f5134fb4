#pragma once

#include "doppio/net_spec.h"

namespace doppio {

// The argument's value or values as a tensor of rank 1. Floats that stay floats are shared, not
// copied, and a single string gives its bytes as uint8. Throws if an integer type cannot hold a
// value exactly.
Tensor ArgumentValues(const Argument& arg, DType dtype);

// The type that a `dtype` argument gives by number or by name.
DType ArgumentDType(const Argument& arg);

}  // namespace doppio
