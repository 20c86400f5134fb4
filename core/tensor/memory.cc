#include <algorithm>
#include <atomic>
#include <new>

#include "core/platform/platform.h"
#include "core/tensor/storage.h"
#include "doppio/detail/buffer.h"
#include "doppio/error.h"
#include "doppio/limits.h"

namespace doppio {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr size_t kLargeBlock = 256 << 10;
// Far above any machine's memory, and low enough that sums of sizes cannot overflow.
constexpr int64_t kLargestLimit = int64_t{1} << 52;
constexpr int64_t kDefaultTensorLimit = int64_t{256} << 30;

// Independent numbers that order no other memory.
std::atomic<int64_t> tensor_limit{kDefaultTensorLimit};
alignas(64) std::atomic<int64_t> in_use{0};
alignas(64) std::atomic<uint64_t> large_blocks{0};  // Every run reads it.
std::atomic<int64_t>& TotalLimit() {
  static std::atomic<int64_t> limit{std::min(platform::MemoryAvailable(), kLargestLimit)};
  return limit;
}

bool FromPages(size_t bytes) { return bytes >= platform::kHugePageBytes; }

}  // namespace

MemoryLimits GetMemoryLimits() {
  return {tensor_limit.load(std::memory_order_relaxed),
          TotalLimit().load(std::memory_order_relaxed)};
}

void SetMemoryLimits(const MemoryLimits& limits) {
  DOPPIO_CHECK(limits.tensor_bytes >= 0 && limits.total_bytes >= 0,
               "memory limits must be positive, or 0 for the default, not ", limits.tensor_bytes,
               " and ", limits.total_bytes);
  const int64_t tensor = limits.tensor_bytes > 0 ? limits.tensor_bytes : kDefaultTensorLimit;
  const int64_t total = limits.total_bytes > 0 ? limits.total_bytes : platform::MemoryAvailable();
  tensor_limit.store(std::min(tensor, kLargestLimit), std::memory_order_relaxed);
  TotalLimit().store(std::min(total, kLargestLimit), std::memory_order_relaxed);
}

int64_t MemoryInUse() { return in_use.load(std::memory_order_relaxed); }

uint64_t LargeBlocksAllocated() { return large_blocks.load(std::memory_order_relaxed); }

Block::~Block() {
  if (data_ == nullptr) return;
  if (FromPages(capacity_)) {
    platform::FreePages(data_, capacity_);
  } else {
    ::operator delete(data_, kAlignment);
  }
  in_use.fetch_sub(static_cast<int64_t>(capacity_), std::memory_order_relaxed);
}

void Block::Grow(int64_t count, size_t item_bytes) {
  const MemoryLimits limits = GetMemoryLimits();
  if (count < 0 || count > limits.tensor_bytes / static_cast<int64_t>(item_bytes)) {
    FailAs(ErrorKind::kOutOfResources, "a buffer of ", count, " x ", item_bytes,
           " bytes is past the limit of ", limits.tensor_bytes, " bytes for one tensor");
  }
  size_t bytes = static_cast<size_t>(count) * item_bytes;
  if (FromPages(bytes)) bytes += (0 - bytes) % platform::kHugePageBytes;
  *this = Block();

  const auto charge = static_cast<int64_t>(bytes);
  const int64_t before = in_use.fetch_add(charge, std::memory_order_relaxed);
  const bool allowed = before + charge <= limits.total_bytes;
  void* data = nullptr;
  if (allowed) {
    data = FromPages(bytes) ? platform::AllocatePages(bytes)
                            : ::operator new(bytes, kAlignment, std::nothrow);
  }
  if (data == nullptr) {
    in_use.fetch_sub(charge, std::memory_order_relaxed);
    FailAs(ErrorKind::kOutOfResources, "out of memory: ", bytes, " more bytes are needed, with ",
           before, " in use",
           allowed ? ", and the system has none" : Text(" and a limit of ", limits.total_bytes));
  }
  data_ = static_cast<std::byte*>(data);
  capacity_ = bytes;
  if (bytes >= kLargeBlock) large_blocks.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace doppio
