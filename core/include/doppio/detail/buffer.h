#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

#include "doppio/detail/export.h"

namespace doppio {

// Uninitialised memory on a 64-byte boundary that counts against the memory limits. Large blocks
// lie in huge pages where the system has them.
class DOPPIO_API Block {
 public:
  Block() = default;
  Block(Block&& other) noexcept { *this = std::move(other); }
  Block& operator=(Block&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(capacity_, other.capacity_);
    return *this;
  }
  ~Block();

  // Makes room for `count` items. Growing discards the contents. Throws past the limits.
  void Reserve(int64_t count, size_t item_bytes) {
    if (data_ == nullptr || static_cast<uint64_t>(count) > capacity_ / item_bytes) {
      Grow(count, item_bytes);
    }
  }
  std::byte* data() const { return data_; }
  size_t capacity() const { return capacity_; }

 private:
  void Grow(int64_t count, size_t item_bytes);

  std::byte* data_ = nullptr;
  size_t capacity_ = 0;
};

// An array in a Block, for packed weights and for tables in an operator's state.
template <class T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  // Allocates only to grow, and then discards the contents.
  std::span<T> Resize(int64_t count) {
    block_.Reserve(count, sizeof(T));
    size_ = static_cast<size_t>(count);
    return {data(), size_};
  }
  T* data() { return reinterpret_cast<T*>(block_.data()); }
  const T* data() const { return reinterpret_cast<const T*>(block_.data()); }
  std::span<T> span() { return {data(), size_}; }
  std::span<const T> span() const { return {data(), size_}; }

 private:
  Block block_;
  size_t size_ = 0;
};

namespace internal {
DOPPIO_API void* PushScratch(int64_t count, size_t item_bytes);
DOPPIO_API void PopScratch();
}  // namespace internal

// Uninitialised working memory on a 64-byte boundary, as a local variable in an operator's Run or
// Pack, or in the body of its parallel loop. Threads keep it between runs, so it rarely allocates.
template <class T>
class Scratch {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  explicit Scratch(int64_t count)
      : span_(static_cast<T*>(internal::PushScratch(count, sizeof(T))),
              static_cast<size_t>(count)) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { internal::PopScratch(); }

  T* data() const { return span_.data(); }
  std::span<T> span() const { return span_; }

 private:
  std::span<T> span_;
};

}  // namespace doppio
