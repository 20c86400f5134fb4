#include "core/executor/loop.h"

#include <algorithm>

#include "core/executor/spin.h"
#include "doppio/detail/shape.h"
#include "doppio/run_options.h"

namespace doppio {

using std::memory_order_relaxed;

void CheckCancelled(const RunOptions& options) {
  if (options.stop.stop_requested()) throw Cancelled("the run was cancelled");
  if (options.deadline && std::chrono::steady_clock::now() >= *options.deadline) {
    throw Cancelled("the run passed its deadline");
  }
}

Range Loop::Start(int64_t count, int64_t grain, RangeFunction body, const RunOptions* guard,
                  int threads) {
  constexpr int64_t kMostUnits = 1 << 30;
  const int64_t unit = grain * DivideUp(DivideUp(count, grain), kMostUnits);
  const auto units = static_cast<int32_t>(DivideUp(count, unit));
  const int32_t shares = 2 * threads;
  const int32_t largest = guard != nullptr ? std::clamp(units / 64, 1, 256) : units;
  // A short loop is cut the same way every time. A part that changed cores from run to run would
  // take its cache lines along, which costs more than waiting for it. A unit of one index may be
  // long.
  const bool short_loop = grain > 1 && units <= 2 * shares;
  const int32_t smallest =
      std::clamp(short_loop ? (units + threads - 1) / threads : units / (8 * shares), 1, largest);
  if (guard_ != guard) guard_ = guard;
  count_ = count;
  unit_ = unit;
  body_ = body;
  helped_.store(0, memory_order_relaxed);
  shares_.store(shares, memory_order_relaxed);
  smallest_.store(smallest, memory_order_relaxed);
  largest_.store(largest, memory_order_relaxed);
  const int64_t first = PartSize(units);
  remaining_.store(Pack({first, units}));
  return {0, first};
}

void Loop::Finish(Range first_part) {
  int64_t own = 0;
  for (Range units = first_part; units.size() > 0; units = Take(true)) {
    Do(units);
    own += units.size();
  }
  const int64_t others = DivideUp(count_, unit_) - own;
  PollUntil([&] { return helped_.load(std::memory_order_acquire) == others; });
  failure_.Rethrow();
}

void Loop::Help() noexcept {
  for (Range units = Take(false); units.size() > 0; units = Take(false)) {
    Do(units);
    helped_.fetch_add(static_cast<int32_t>(units.size()), std::memory_order_release);
  }
}

int64_t Loop::PartSize(int64_t units_left) const {
  if (failure_.happened()) return units_left;
  const int64_t share = std::max<int64_t>(units_left / shares_.load(memory_order_relaxed),
                                          smallest_.load(memory_order_relaxed));
  return std::min({share, int64_t{largest_.load(memory_order_relaxed)}, units_left});
}

Range Loop::Take(bool from_front) {
  for (uint64_t old = remaining_.load(std::memory_order_acquire);;) {
    const Range left = Unpack(old);
    if (left.size() == 0) return {};
    const int64_t size = PartSize(left.size());
    const int64_t cut = from_front ? left.begin + size : left.end - size;
    const Range front{left.begin, cut}, back{cut, left.end};
    if (remaining_.compare_exchange_weak(old, Pack(from_front ? back : front),
                                         std::memory_order_acquire)) {
      return from_front ? front : back;
    }
  }
}

void Loop::Do(Range units) noexcept {
  if (failure_.happened()) return;
  try {
    if (guard_ != nullptr) CheckCancelled(*guard_);
    body_({units.begin * unit_, std::min(units.end * unit_, count_)});
  } catch (...) {
    failure_.Record();
  }
}

}  // namespace doppio
