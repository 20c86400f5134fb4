#pragma once

#include <optional>

#include "doppio/net_spec.h"

namespace doppio {

// The argument's value or values as a tensor of rank 1. Floats that stay floats are shared, not
// copied, and a single string gives its bytes as uint8. Throws if an integer type cannot hold a
// value exactly.
Tensor ArgumentValues(const Argument& arg, DType dtype);

// The type that a `dtype` argument gives by number or by name.
DType ArgumentDType(const Argument& arg);

// The one element that a fill's `value` argument gives, or 0. Its type is that of `dtype_arg`, else
// `dtype`, else int64 for an integer and float for anything else.
Tensor FillValue(const std::optional<Argument>& value_arg, const std::optional<Argument>& dtype_arg,
                 DType dtype = DType::kUndefined);

}  // namespace doppio
