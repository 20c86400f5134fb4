#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/cpu/tuning.h"

namespace doppio {

// Whether a kernel's output goes through the cache.
enum class Stores : uint8_t { kCached, kStreaming };

// An output too large for the cache is streamed, which saves reading it first. Pass the size of the
// whole output, not of one thread's part.
inline Stores StoresFor(size_t output_bytes) {
  return std::cmp_greater_equal(output_bytes, cpu::ThisTuning().streaming_bytes)
             ? Stores::kStreaming
             : Stores::kCached;
}

// The same for a kernel whose input may be the larger, and flush the cache by itself.
inline Stores StoresFor(size_t input_bytes, size_t output_bytes) {
  return StoresFor(input_bytes / 2 + output_bytes / 2);
}

// How many bytes ahead a kernel that computes much for each byte should prefetch its input. The
// hardware alone runs too little ahead of it (kernel/per_channel_first_axis/large).
inline size_t PrefetchDistance(size_t input_bytes) {
  const cpu::Tuning& tuning = cpu::ThisTuning();
  if (std::cmp_less(input_bytes, tuning.prefetch_from_bytes)) return 0;
  return static_cast<size_t>(tuning.prefetch_bytes);
}

}  // namespace doppio
