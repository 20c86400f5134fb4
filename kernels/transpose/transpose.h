#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/transpose/strided_copy.h"

namespace doppio::kernels {

// to[column * to_stride + row] = from[row * from_stride + column], between separate arrays. Strides
// count elements, so a block of a larger matrix can be transposed. Nothing else is read or written.
template <class T>
void TransposeMatrix(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to,
                     int64_t to_stride) {
  constexpr int64_t kSize = sizeof(T);
  if (rows == 0 || columns == 0) return;
  CopyRuns({kSize, {rows, from_stride * kSize, kSize}, {columns, kSize, to_stride * kSize}},
           reinterpret_cast<const std::byte*>(from), reinterpret_cast<std::byte*>(to));
}

}  // namespace doppio::kernels
