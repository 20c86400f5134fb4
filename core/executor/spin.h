#pragma once

#include <hwy/cache_control.h>

#include <chrono>
#include <thread>

namespace doppio {

// Waits busily until `done()`, for long enough to bridge the serial stretches of a net; waking a
// sleeper takes tens of microseconds. Returns whether it came true.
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

// Waits for another thread that is at work, and that will wake nobody when it is done.
template <class F>
void PollUntil(const F& done) {
  while (!SpinUntil(done)) std::this_thread::sleep_for(std::chrono::microseconds(20));
}

}  // namespace doppio
