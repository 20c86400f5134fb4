#pragma once

#include <cstddef>
#include <string>

#include "doppio/tensor.h"

namespace doppio::io {

// Turns a Half into a float, and leaves other types as they are.
inline float Widen(Half value) { return ToFloat(value); }
template <class T>
T Widen(T value) {
  return value;
}

// The coordinates of a flat index.
inline Shape IndexOf(size_t flat, Shape shape) {
  auto rest = static_cast<int64_t>(flat);
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    const int64_t dim = shape[axis];
    shape[axis] = rest % dim;
    rest /= dim;
  }
  return shape;
}

// The element at a flat index, for people to read.
inline std::string ElementText(const Tensor& tensor, size_t index) {
  if (tensor.dtype() == DType::kString) return Quoted(tensor.values<std::string>()[index]);
  std::string text;
  DispatchNumeric(tensor.dtype(),
                  [&]<class T>(T) { text = Text(Widen(tensor.values<T>()[index])); });
  return text;
}

}  // namespace doppio::io
