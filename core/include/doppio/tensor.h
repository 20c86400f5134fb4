#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include "doppio/detail/tensor_type.h"

namespace doppio {

class Storage;

// A dense row-major array with value semantics. Copies share memory until one of them asks for
// mutable access, so a copy is cheap and never sees later writes. A span from a mutable accessor is
// good until the tensor is next copied or used by a net: ask again for each round of writes.
// Threads may share a const Tensor, and may each use their own copy.
class DOPPIO_API Tensor {
 public:
  Tensor() = default;  // Undefined: no dtype and no values.
  // With values that are not initialised, on a 64-byte boundary.
  explicit Tensor(const TensorType& type) { Reset(type); }
  Tensor(DType dtype, const Shape& shape) : Tensor(TensorType{dtype, shape}) {}

  // A copy of the values. Throws unless their count fits the shape.
  template <class T>
  static Tensor From(std::type_identity_t<std::span<const T>> values, const Shape& shape,
                     const Quantization& quantization = {}) {
    return Borrow<T>(values, shape, quantization).Clone();
  }
  template <class T>
  static Tensor From(std::initializer_list<T> values, const Shape& shape,
                     const Quantization& quantization = {}) {
    return From<T>(std::span<const T>(values.begin(), values.size()), shape, quantization);
  }

  // A view of the caller's memory, which must outlive every use and is never written.
  template <class T>
  static Tensor Borrow(std::type_identity_t<std::span<const T>> values, const Shape& shape,
                       const Quantization& quantization = {}) {
    return Borrow(std::as_bytes(values), TensorType{DTypeOf<T>(), shape, quantization});
  }
  static Tensor Borrow(std::span<const std::byte> bytes, const TensorType& type);

  // A view of memory that never changes and that `owner` keeps alive, such as a mapped file.
  static Tensor Adopt(std::span<const std::byte> bytes, const TensorType& type,
                      std::shared_ptr<const void> owner);

  Tensor(const Tensor& other);
  Tensor(Tensor&& other) noexcept { Swap(other); }
  Tensor& operator=(const Tensor& other);
  Tensor& operator=(Tensor&& other) noexcept;
  ~Tensor();

  bool defined() const { return type_.dtype != DType::kUndefined; }
  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  const Quantization& quantization() const { return type_.quantization; }
  int rank() const { return type_.shape.rank(); }
  int64_t dim(int axis) const { return type_.shape[axis]; }
  int64_t size() const { return size_; }

  // The typed accessors throw if T is not the dtype.
  template <class T>
  std::span<const T> values() const {
    Expect(DTypeOf<T>());
    return {static_cast<const T*>(data_), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<T> mutable_values() {
    Expect(DTypeOf<T>());
    return {static_cast<T*>(MutableData()), static_cast<size_t>(size_)};
  }
  std::span<const std::byte> bytes() const {
    return {static_cast<const std::byte*>(data_), static_cast<size_t>(size_) * SizeOf(dtype())};
  }
  std::span<std::byte> mutable_bytes() {
    return {static_cast<std::byte*>(MutableData()), bytes().size()};
  }

  // Takes a new type with values that are not initialised, in the same memory if it is large enough
  // and not shared.
  void Reset(const TensorType& type);
  // Reads the same bytes as another type of the same byte size: a reshape, or another quantization.
  void Reinterpret(const TensorType& type);

  Tensor Clone() const;
  // A tensor that does not depend on borrowed memory: a clone of a view, else a plain copy.
  Tensor Owned() const { return borrowed() ? Clone() : *this; }
  bool borrowed() const { return storage_ == nullptr && defined(); }
  // Whether mutable access needs no copy.
  bool exclusive() const;

  // Equal versions mean equal bytes. Borrowed memory can change unseen, and has no version.
  struct Version {
    uint64_t storage = 0, writes = 0;
    bool SameAs(const Version& other) const {
      return storage != 0 && storage == other.storage && writes == other.writes;
    }
  };
  Version version() const;

  void Swap(Tensor& other) noexcept;

 private:
  friend class TensorBinder;

  void Expect(DType dtype) const {
    DOPPIO_CHECK(type_.dtype == dtype, "expected a tensor of ", dtype, " but got ", type_);
  }
  void* MutableData();

  const void* data_ = nullptr;
  int64_t size_ = 0;
  Storage* storage_ = nullptr;  // Counted reference; null for borrowed memory.
  TensorType type_;
};

}  // namespace doppio
