#pragma once

#include <string>

#include "doppio/detail/dtype.h"
#include "doppio/detail/quantization.h"
#include "doppio/detail/shape.h"

namespace doppio {

// The layout of a uint8 matrix of fused rows, when its producer is known. It lets a consumer refuse
// rows of another format, which the bytes alone would not reveal.
enum class RowFormat : uint8_t { kUnknown, k8Bit, k8BitHalfScale, k4Bit, k2Bit, kRandom };

// All about a tensor but its values.
struct TensorType {
  DType dtype = DType::kUndefined;
  Shape shape{};
  Quantization quantization{};
  RowFormat row_format = RowFormat::kUnknown;

  int rank() const { return shape.rank(); }
  int64_t size() const { return shape.size(); }
  size_t bytes() const { return static_cast<size_t>(size()) * SizeOf(dtype); }
  bool operator==(const TensorType&) const = default;
};

// Throws for a negative dimension, a size past the limits, or a quantization that does not suit the
// dtype and the shape.
DOPPIO_API void Validate(const TensorType& type);

// "float[2, 3]", "uint8[4] (scale 0.5, zero point 128)".
DOPPIO_API std::string ToString(const TensorType& type);

}  // namespace doppio
