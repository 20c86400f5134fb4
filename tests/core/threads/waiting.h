#pragma once

#include <atomic>
#include <thread>

// Tests wait for what must happen, with no time limit. MinGW's std::latch loses wake-ups.

namespace doppio {

template <class F>
void WaitUntil(const F& done) {
  while (!done()) std::this_thread::yield();
}

// Returns only when that many threads have called it.
inline void Meet(std::atomic<int>& arrived, int threads) {
  ++arrived;
  WaitUntil([&] { return arrived >= threads; });
}

inline void MeetAnother(std::atomic<int>& arrived) { Meet(arrived, 2); }

}  // namespace doppio
