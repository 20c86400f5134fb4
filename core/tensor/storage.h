#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "doppio/detail/buffer.h"
#include "doppio/tensor.h"

namespace doppio {

// The number of blocks of 256 kB or more that the process has allocated so far.
uint64_t LargeBlocksAllocated();

// The memory behind one or more tensors: a block, strings, or that of an outside owner.
class Storage {
 public:
  Storage();

  void Retain() { references_.fetch_add(1, std::memory_order_relaxed); }
  void Release() {
    // Publishes this thread's reads to the one that sees Writable, or deletes.
    if (references_.fetch_sub(1, std::memory_order_acq_rel) == 1) delete this;
  }
  bool Writable() const { return references_.load(std::memory_order_acquire) == 1 && !adopted; }

  Tensor::Version version;
  bool adopted = false;
  Block block;
  std::vector<std::string> strings;
  std::shared_ptr<const void> owner;

 private:
  std::atomic<int64_t> references_{1};
};

// The executor's shortcuts into a Tensor, for types that it has validated already.
class TensorBinder {
 public:
  // Makes the tensor a view of this type, of no memory yet.
  static void Retype(Tensor& tensor, const TensorType& type) {
    if (tensor.storage_ != nullptr) tensor = Tensor();
    tensor.type_ = type;
    tensor.size_ = type.size();
  }
  static const std::byte* Data(const Tensor& tensor) {
    return static_cast<const std::byte*>(tensor.data_);
  }
  // The bytes of the block that it keeps alive.
  static int64_t Capacity(const Tensor& tensor) {
    return tensor.storage_ != nullptr ? static_cast<int64_t>(tensor.storage_->block.capacity()) : 0;
  }
  static void Point(Tensor& tensor, const void* data) { tensor.data_ = data; }

  // Tensor::Reset, quicker when nothing changes.
  static void Reuse(Tensor& tensor, const TensorType& type) {
    if (tensor.storage_ != nullptr && tensor.storage_->Writable() && tensor.type_ == type) {
      ++tensor.storage_->version.writes;
    } else {
      tensor.Reset(type);
    }
  }
};

}  // namespace doppio
