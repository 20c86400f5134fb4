#pragma once

#include <chrono>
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

}  // namespace doppio
