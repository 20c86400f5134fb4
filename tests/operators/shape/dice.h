#pragma once

#include <cstdint>
#include <iterator>

#include "doppio/testing/op_tester.h"

namespace doppio {

inline constexpr DType kOneOfEachSize[] = {DType::kUint8, DType::kInt16, DType::kFloat,
                                           DType::kInt64};

// A small seeded generator that is the same on every system.
class Dice {
 public:
  int64_t Below(int64_t limit) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return static_cast<int64_t>(state_ >> 33) % limit;
  }
  // Sizes around those of the tiles, and at most about `most` elements in all.
  Shape AnyShape(int64_t most) {
    constexpr int64_t kSizes[] = {1, 2, 2, 3, 3, 4, 5, 8, 9, 16, 17, 33, 70};
    Shape shape;
    for (int64_t rank = 1 + Below(6); shape.rank() < rank;) {
      const int64_t size = kSizes[Below(std::size(kSizes))];
      shape.Append(shape.size() * size <= most ? size : 1);
    }
    return shape;
  }
  Tensor AnyTensor(const Shape& shape) {
    return RandomTensor({kOneOfEachSize[Below(4)], shape}, 0, 255, state_);
  }

 private:
  uint64_t state_ = 1;
};

}  // namespace doppio
