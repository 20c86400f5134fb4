#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "doppio/error.h"

namespace doppio {

inline constexpr int kMaxRank = 12;

// Dimensions, outermost first, held without allocation. No dimensions make a scalar. Exceeding
// kMaxRank throws; the values are checked when a tensor or an operator's output takes the shape.
class DOPPIO_API Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> dims) {
    for (const int64_t dim : dims) Append(dim);
  }
  explicit Shape(std::span<const int64_t> dims) { Append(dims); }

  int rank() const { return rank_; }
  std::span<const int64_t> dims() const { return {begin(), end()}; }
  const int64_t* begin() const { return dims_.data(); }
  const int64_t* end() const { return dims_.data() + rank_; }

  // Unchecked: 0 <= axis < rank().
  int64_t operator[](int axis) const { return dims_[static_cast<size_t>(axis)]; }
  int64_t& operator[](int axis) { return dims_[static_cast<size_t>(axis)]; }
  int64_t back() const { return (*this)[rank_ - 1]; }

  // The product of the dimensions in [first, last).
  int64_t Product(int first, int last) const {
    uint64_t product = 1;  // Unsigned, so that a shape not yet checked wraps harmlessly.
    for (int axis = first; axis < last; ++axis) product *= static_cast<uint64_t>((*this)[axis]);
    return static_cast<int64_t>(product);
  }
  int64_t ProductFrom(int first) const { return Product(first, rank_); }
  int64_t size() const { return Product(0, rank_); }

  // The dimensions in [first, last).
  Shape Slice(int first, int last) const {
    return Shape(std::span<const int64_t>(begin() + first, begin() + last));
  }

  // Maps an axis in [-rank, rank) to [0, rank), and throws for any other.
  int Axis(int64_t axis) const {
    DOPPIO_CHECK(axis >= -rank_ && axis < rank_, "axis ", axis, " is out of range for the shape ",
                 dims());
    return static_cast<int>(axis < 0 ? axis + rank_ : axis);
  }

  void Append(int64_t dim) {
    DOPPIO_CHECK(rank_ < kMaxRank, "a tensor can have at most ", kMaxRank, " dimensions");
    (*this)[rank_++] = dim;
  }
  void Append(std::span<const int64_t> dims) {
    for (const int64_t dim : dims) Append(dim);
  }

  bool operator==(const Shape& other) const {
    if (rank_ != other.rank_) return false;
    for (int axis = 0; axis < rank_; ++axis) {
      if ((*this)[axis] != other[axis]) return false;
    }
    return true;
  }

 private:
  int rank_ = 0;
  std::array<int64_t, kMaxRank> dims_{};
};

inline std::string ToString(const Shape& shape) { return ToString(shape.dims()); }

// a + b and a * b for sizes that come from a net or a file. They throw on overflow.
DOPPIO_API int64_t CheckedAdd(int64_t a, int64_t b);
DOPPIO_API int64_t CheckedMultiply(int64_t a, int64_t b);

// For a >= 0 and b > 0.
constexpr int64_t DivideUp(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return DivideUp(a, b) * b; }

}  // namespace doppio
