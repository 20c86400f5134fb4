#pragma once

#include <atomic>
#include <exception>
#include <utility>

namespace doppio {

// The first exception of the threads that share some work.
class FirstFailure {
 public:
  bool happened() const { return happened_.load(std::memory_order_relaxed); }
  // Keeps the exception being handled, if it is the first.
  void Record() {
    if (!happened_.exchange(true, std::memory_order_relaxed)) error_ = std::current_exception();
  }
  // Throws and forgets it, if there is one. The other threads must have left the work.
  void Rethrow() {
    if (!happened()) return;
    happened_.store(false, std::memory_order_relaxed);
    std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  std::atomic<bool> happened_{false};  // Only a hint to stop; leaving the work publishes error_.
  std::exception_ptr error_;
};

}  // namespace doppio
