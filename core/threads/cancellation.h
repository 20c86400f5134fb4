#pragma once

#include <chrono>
#include <cstdint>
#include <stop_token>

#include "doppio/error.h"

namespace doppio {

// When some work should be given up. By default, never.
struct Cancellation {
  using Clock = std::chrono::steady_clock;

  Clock::time_point deadline = Clock::time_point::max();
  const std::stop_token* stop = nullptr;

  bool possible() const { return stop != nullptr || deadline != Clock::time_point::max(); }
  bool stopped() const { return stop != nullptr && stop->stop_requested(); }
  bool Due(Clock::time_point now) const { return stopped() || now >= deadline; }
  // Throws Cancelled if it is due.
  void Check(Clock::time_point now) const {
    if (Due(now))
      throw Cancelled(stopped() ? "the run was cancelled" : "the run passed its deadline");
  }
};

// Makes a cancellation, which must outlive it, the one that this thread's polls check.
class CancellationScope {
 public:
  explicit CancellationScope(const Cancellation& cancellation);
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;
  ~CancellationScope();

 private:
  const Cancellation* const outer_;
};

// A parallel loop notices a cancellation between its parts. This is for a kernel in which a single
// index can be long, such as one row to sort or one bag to sum.
class CancellationPoll {
 public:
  // Counts elements that have been visited, and throws Cancelled if this thread's work should stop.
  void After(int64_t elements) {
    if ((left_ -= elements) <= 0) [[unlikely]] {
      Check();
    }
  }

 private:
  static constexpr int64_t kPeriod = 1 << 15;  // From 2 to 300 microseconds.

  void Check();

  int64_t left_ = kPeriod;
};

// std::greater, for a sort that may be cancelled.
struct GreaterPolling {
  bool operator()(int64_t a, int64_t b) const {
    poll.After(1);
    return a > b;
  }
  CancellationPoll& poll;
};

}  // namespace doppio
