#pragma once

#include <algorithm>
#include <array>

#include "doppio/detail/dtype.h"

namespace doppio::onnx_export {

// Indexed by the numbers of ONNX's TensorProto.DataType. Strings are left out.
inline constexpr std::array kElementTypes = {DType::kUndefined, DType::kFloat,  DType::kUint8,
                                             DType::kInt8,      DType::kUint16, DType::kInt16,
                                             DType::kInt32,     DType::kInt64,  DType::kUndefined,
                                             DType::kBool,      DType::kHalf,   DType::kDouble};

inline int ToOnnx(DType dtype) {
  const auto found = std::ranges::find(kElementTypes, dtype);
  DOPPIO_CHECK(dtype != DType::kUndefined && found != kElementTypes.end(), "tensors of ", dtype,
               " cannot go to ONNX");
  return static_cast<int>(found - kElementTypes.begin());
}

inline DType FromOnnx(size_t number) {
  DOPPIO_CHECK(number < kElementTypes.size() && kElementTypes[number] != DType::kUndefined,
               "tensors of ONNX's element type ", number, " are not supported");
  return kElementTypes[number];
}

}  // namespace doppio::onnx_export
