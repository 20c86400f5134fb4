#pragma once

#include <atomic>
#include <cstdint>

#include "core/executor/first_failure.h"
#include "doppio/detail/range.h"

namespace doppio {

struct RunOptions;

// Throws Cancelled if the options say that the run should stop.
void CheckCancelled(const RunOptions& options);

// A parallel loop, cut into units of whole grains. Its owner takes parts from the front and helpers
// from the back, so that a thread tends to get the same indices in every run and finds their data
// in its cache. Parts shrink towards the end.
//
// One object serves loop after loop, and helpers may look at it at any time. They depend on the
// current loop only while they hold a part, and the owner waits for those. A hand-off costs a few
// transfers of one cache line, which is most of what a loop of some microseconds can afford.
class alignas(64) Loop {
 public:
  // For the owner. Start keeps the first part for it and opens the others to helpers; Finish works
  // until all are done, and throws the first exception. `guard` is null if it cannot be cancelled.
  Range Start(int64_t count, int64_t grain, RangeFunction body, const RunOptions* guard,
              int threads);
  void Finish(Range first_part);

  bool HasWork() const { return Unpack(remaining_.load()).size() > 0; }
  // Does the parts that are left.
  void Help() noexcept;

 private:
  static constexpr auto kNothing = [](Range) {};
  static uint64_t Pack(Range units) { return static_cast<uint64_t>(units.begin << 32 | units.end); }
  static Range Unpack(uint64_t word) {
    return {static_cast<int64_t>(word >> 32), static_cast<int64_t>(word & 0xffffffff)};
  }
  int64_t PartSize(int64_t units_left) const;
  Range Take(bool from_front);
  void Do(Range units) noexcept;

  // Start's store pairs with the exchange in Take, and so publishes all that follows.
  std::atomic<uint64_t> remaining_{0};
  // The units that helpers have done. Their release pairs with the acquire in Finish.
  std::atomic<int32_t> helped_{0};
  // A helper may read those of an earlier loop, which changes only the size of its part.
  std::atomic<int32_t> shares_{1}, smallest_{1}, largest_{1};
  int64_t count_ = 0, unit_ = 1;
  RangeFunction body_{&kNothing};

  // In a second cache line, which is seldom written.
  alignas(64) const RunOptions* guard_ = nullptr;
  FirstFailure failure_;
};

}  // namespace doppio
