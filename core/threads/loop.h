#pragma once

#include <cstdint>

#include "core/threads/cancellation.h"
#include "doppio/detail/range.h"

namespace doppio {

class Workers;

// What one parallel loop cost its threads, summed over them. Each read or write is of a cache line
// that another thread uses too, and so may move that line between cores.
struct LoopCounts {
  int32_t threads = 0;  // Those that took part.
  int32_t wake_ups = 0;
  int32_t shared_reads = 0, shared_writes = 0;
  // The most of those reads and writes that any one thread made.
  int32_t busiest_reads = 0, busiest_writes = 0;
};

// The arguments of WorkContext::ParallelFor. `count` and `grain` are positive.
struct LoopSpec {
  int64_t count, grain;
  RangeFunction body;
  Cancellation cancellation{};
  LoopCounts* counts = nullptr;  // Filled in if it is given.

  // One for each grain, to the nearest: less than half a grain is not worth a hand-off.
  int64_t ThreadsWorthUsing() const {
    return count / grain + (count % grain > (grain - 1) / 2 ? 1 : 0);
  }
};

// Runs the loop on this thread, which must be in a ThreadScope, and on up to `threads` - 1 others
// that are free. They compute in this thread's float mode. Throws the first exception.
void RunLoop(const LoopSpec& spec, Workers& workers, int threads);

}  // namespace doppio
