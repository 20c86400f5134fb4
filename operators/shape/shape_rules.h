#pragma once

#include <cstdint>

#include "doppio/operator.h"

// What the family's operators share in reading their arguments and typing their outputs.

namespace doppio {

// The type of x's elements, in their order, under another shape of the same size. Per-channel
// quantization follows its axis; if that is split or merged, it is an error.
TensorType Reshaped(const TensorType& x, const Shape& shape);

// The type of a tensor made of x's elements, in which `axis` has `size` indices, whichever they
// are. It is an error if x is quantized per channel along that axis.
TensorType WithAxisChanged(const TensorType& x, int axis, int64_t size);

// The values of an int32 or int64 input that holds at most one for each axis, and that the
// declaration lists in ShapeReads.
Shape ReadPerAxis(const InferContext& ctx, int input);

}  // namespace doppio
