#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <stop_token>
#include <string_view>

#include "doppio/detail/origin.h"
#include "doppio/error.h"

namespace doppio {

// One finished step of a run. The views live as long as the net.
struct StepEvent {
  std::string_view type;            // Of the operator that ran, which may be a fused one.
  std::span<const Origin> origins;  // The user's operators that it stands for.
  int step = 0;                     // Its index in the compiled net, or that of the step it is in.
  int thread = 0;                   // 0 for the caller; workers count from 1.
  std::chrono::steady_clock::time_point begin, end;
  double flops = 0, bytes = 0;
  // The part of that time spent in the steps of its nested nets, which have had their own events.
  std::chrono::steady_clock::duration nested{};
};

// Sees every step of a run. Calls come from the threads that ran the steps, possibly at once.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void OnStep(const StepEvent& event) = 0;
};

// A run that passes its deadline or is asked to stop throws Cancelled. Both are checked between
// operators and between the parts of long loops.
struct RunOptions {
  std::optional<std::chrono::steady_clock::time_point> deadline{};
  std::stop_token stop{};
  Observer* observer = nullptr;  // Must outlive the run.
};

}  // namespace doppio
