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

}  // namespace doppio
