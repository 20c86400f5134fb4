#pragma once

#include <hwy/cache_control.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace doppio {

// Waits busily until `done()`, for long enough to bridge the serial stretches of a caller's work;
// waking a sleeper takes tens of microseconds. Returns whether it came true. If not, wait on a
// condition variable: a timed sleep can last 15 ms on Windows.
template <class F>
bool SpinUntil(const F& done) {
  constexpr std::chrono::microseconds kBeforeYielding{30};
  constexpr std::chrono::microseconds kBeforeGivingUp{250};
  std::chrono::steady_clock::time_point start;
  for (int round = 0;; ++round) {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
      hwy::Pause();
    }
    const auto now = std::chrono::steady_clock::now();
    if (round == 0) start = now;
    if (now - start > kBeforeGivingUp) return false;
    if (now - start > kBeforeYielding) std::this_thread::yield();
  }
}

// For sections of a few instructions.
class SpinLock {
 public:
  void lock() {
    while (locked_.exchange(true, std::memory_order_acquire)) {
      SpinUntil([this] { return !locked_.load(std::memory_order_relaxed); });
    }
  }
  void unlock() { locked_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> locked_{false};
};

}  // namespace doppio
