#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "core/platform/fork.h"

namespace doppio {

// Holds an object that has threads or locks, and makes a new one in the child of a fork(). There
// the parent's object is neither used nor destroyed: its threads are gone, and may have left it
// locked or half changed.
template <class T>
class PerProcess {
 public:
  explicit PerProcess(std::function<std::unique_ptr<T>()> make =
                          [] { return std::make_unique<T>(); })
      : make_(std::move(make)), entry_(new Entry{platform::ForkGeneration(), make_()}) {}
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    Entry* const entry = entry_.load(std::memory_order_acquire);
    if (entry->generation == platform::ForkGeneration()) delete entry;
  }

  T& operator*() {
    Entry* entry = entry_.load(std::memory_order_acquire);
    if (entry->generation != platform::ForkGeneration()) [[unlikely]] {
      std::unique_ptr<Entry> fresh(new Entry{platform::ForkGeneration(), make_()});
      if (entry_.compare_exchange_strong(entry, fresh.get())) entry = fresh.release();
    }
    return *entry->object;
  }
  T* operator->() { return &**this; }

 private:
  struct Entry {
    uint64_t generation;
    std::unique_ptr<T> object;
  };

  const std::function<std::unique_ptr<T>()> make_;
  std::atomic<Entry*> entry_;  // Its exchange publishes a new entry to the child's other threads.
};

}  // namespace doppio
