#pragma once

#include <cstddef>
#include <cstdint>

namespace doppio {

// Whether a kernel's output goes through the cache.
enum class Stores : uint8_t { kCached, kStreaming };

// An output too large for the cache is streamed, which saves reading it first. Pass the size of the
// whole output, not of one thread's part.
constexpr Stores StoresFor(size_t output_bytes) {
  return output_bytes >= (size_t{12} << 20) ? Stores::kStreaming : Stores::kCached;
}

// The same for a kernel whose input may be the larger, and flush the cache by itself.
constexpr Stores StoresFor(size_t input_bytes, size_t output_bytes) {
  return StoresFor(input_bytes / 2 + output_bytes / 2);
}

// How many bytes ahead a kernel that computes much for each byte should prefetch its input. The
// hardware alone runs too little ahead of it (kernel/per_channel_first_axis/large).
constexpr size_t PrefetchDistance(size_t input_bytes) {
  return input_bytes >= (size_t{1} << 20) ? 8192 : 0;
}

}  // namespace doppio
