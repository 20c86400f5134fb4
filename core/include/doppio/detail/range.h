#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "doppio/detail/export.h"

namespace doppio {

// The indices [begin, end) that one call of a parallel loop's body covers.
struct Range {
  int64_t begin = 0, end = 0;

  int64_t size() const { return end - begin; }
  // That part of an array with `width` elements per index.
  template <class T>
  std::span<T> Of(std::span<T> array, int64_t width = 1) const {
    return array.subspan(static_cast<size_t>(begin * width), static_cast<size_t>(size() * width));
  }
};

// A reference to a loop's body, which must outlive it.
class RangeFunction {
 public:
  template <class F>
  explicit RangeFunction(const F* body)
      : body_(body), call_([](const void* f, Range part) { (*static_cast<const F*>(f))(part); }) {}
  void operator()(Range part) const { call_(body_, part); }

 private:
  const void* body_;
  void (*call_)(const void*, Range);
};

// The grain of a loop whose every index moves `bytes` bytes (read plus written), or does `flops`
// arithmetic operations: about 2 microseconds of work, below which a hand-off does not pay.
DOPPIO_API int64_t GrainForBytes(int64_t bytes);
DOPPIO_API int64_t GrainForFlops(int64_t flops);

}  // namespace doppio
