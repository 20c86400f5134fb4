#include <algorithm>

#include "core/executor/scheduler.h"
#include "doppio/run_options.h"

namespace doppio {
namespace {

// The owner takes parts from the front and helpers from the back, so that a thread tends to get the
// same indices in every run and finds their data in its cache. Parts shrink towards the end.
class Loop final : public Job {
 public:
  Loop(int64_t count, int64_t grain, RangeFunction body, const RunOptions* guard, int threads)
      : count_(count),
        unit_(grain * DivideUp(DivideUp(count, grain), kMostUnits)),
        body_(body),
        guard_(guard),
        shares_(2 * threads) {
    const int64_t units = DivideUp(count, unit_);
    largest_ = guard != nullptr ? std::clamp<int64_t>(units / 64, 1, 256) : units;
    smallest_ = std::clamp<int64_t>(units / (8 * shares_), 1, largest_);
    remaining_.store(static_cast<uint64_t>(units), std::memory_order_relaxed);
  }

  bool Help() noexcept override { return Work(false); }

  bool Work(bool from_front) noexcept {
    bool worked = false;
    try {
      for (Range units = Take(from_front); units.size() > 0; units = Take(from_front)) {
        worked = true;
        if (guard_ != nullptr) CheckCancelled(*guard_);
        body_({units.begin * unit_, std::min(units.end * unit_, count_)});
      }
    } catch (...) {
      RecordFailure();
      remaining_.store(0, std::memory_order_relaxed);
    }
    return worked;
  }

 private:
  static constexpr int64_t kMostUnits = 1 << 30;

  Range Take(bool from_front) {
    uint64_t old = remaining_.load(std::memory_order_relaxed);
    for (;;) {
      const auto begin = static_cast<int64_t>(old >> 32);
      const auto end = static_cast<int64_t>(old & 0xffffffff);
      const int64_t size =
          std::min(end - begin, std::clamp((end - begin) / shares_, smallest_, largest_));
      if (size == 0) return {};
      const auto taken = static_cast<uint64_t>(size);
      if (remaining_.compare_exchange_weak(old, from_front ? old + (taken << 32) : old - taken,
                                           std::memory_order_relaxed)) {
        return from_front ? Range{begin, begin + size} : Range{end - size, end};
      }
    }
  }

  const int64_t count_, unit_;
  const RangeFunction body_;
  const RunOptions* const guard_;
  const int64_t shares_;
  int64_t smallest_ = 1, largest_ = 1;
  // The first unit left, and in the low half the end. The Posting orders the parts' memory.
  std::atomic<uint64_t> remaining_{0};
};

}  // namespace

void CheckCancelled(const RunOptions& options) {
  if (options.stop.stop_requested()) throw Cancelled("the run was cancelled");
  if (options.deadline && std::chrono::steady_clock::now() >= *options.deadline) {
    throw Cancelled("the run passed its deadline");
  }
}

void Scheduler::ParallelFor(int64_t count, int64_t grain, RangeFunction body,
                            const RunOptions* guard) {
  if (count <= 0) return;
  grain = std::max<int64_t>(grain, 1);
  // Less than half a grain is not worth another thread's coming for.
  const bool alone = threads_ == 1 || count - grain <= (grain - 1) / 2;
  if (alone && guard == nullptr) return body({0, count});
  Loop loop(count, grain, body, guard, threads_);
  if (alone) {
    loop.Work(true);
  } else {
    const Posting posting(*this, loop, Kind::kLoop);
    loop.Work(true);
  }
  loop.RethrowFailure();
}

}  // namespace doppio
