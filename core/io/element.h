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

// The element at a flat index, for people to read.
inline std::string ElementText(const Tensor& tensor, size_t index) {
  if (tensor.dtype() == DType::kString) return Quoted(tensor.values<std::string>()[index]);
  std::string text;
  DispatchNumeric(tensor.dtype(),
                  [&]<class T>(T) { text = Text(Widen(tensor.values<T>()[index])); });
  return text;
}

}  // namespace doppio::io
