#pragma once

#include <algorithm>
#include <cstdint>

#include "core/cpu/processor.h"
#include "doppio/detail/export.h"

namespace doppio::cpu {

// Every size and estimate that depends on the processor. None may change an exact operator's bytes.
struct Tuning {
  // Budgets for cache blocking. A tile is one of several buffers that pass through that cache
  // together; a panel is the one operand that stays there while the others stream past it.
  int64_t l1_tile_bytes, l1_panel_bytes;
  int64_t l2_tile_bytes, l2_panel_bytes;
  // A table up to this size mostly hits in a core's own caches, and needs no prefetching.
  int64_t resident_bytes;
  // An output of this size or more would flush the caches, and is written with streaming stores.
  int64_t streaming_bytes;
  // How far ahead to prefetch a sequential input of `prefetch_from_bytes` or more.
  int64_t prefetch_bytes, prefetch_from_bytes;

  // The least work that is worth handing to another thread: about 2 microseconds of arithmetic, of
  // bytes read plus written by a typical kernel, or of those moved by a plain copy.
  int64_t grain_flops, grain_bytes, grain_copy_bytes;

  // One core's speed on data in its caches.
  double nanoseconds_per_flop, nanoseconds_per_byte;
  // What the executor spends on each step, and on each task of a dataflow run.
  double step_nanoseconds, task_nanoseconds;
  // The least work that is worth moving to another core with its data, and waking a core for.
  double hand_off_nanoseconds, wake_nanoseconds;

  // The estimated time of a step, by the roofline model.
  double Nanoseconds(double flops, double bytes) const {
    return step_nanoseconds + std::max(flops * nanoseconds_per_flop, bytes * nanoseconds_per_byte);
  }
};

DOPPIO_API Tuning TuningFor(const Processor& processor);
// TuningFor(ThisProcessor()), computed once. A call takes about 2 ns: keep it out of inner loops.
DOPPIO_API const Tuning& ThisTuning();

// How many items fit in a budget, rounded down to a multiple of `step`, and at least `step`.
constexpr int64_t CountThatFits(int64_t budget_bytes, int64_t item_bytes, int64_t step = 1) {
  return std::max<int64_t>(budget_bytes / std::max<int64_t>(item_bytes, 1) / step, 1) * step;
}

}  // namespace doppio::cpu
