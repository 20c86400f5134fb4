#include "operators/shape/copy_kernels.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "doppio/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operators/shape/copy_kernels.cc"

#include <hwy/foreach_target.h>

#include "operators/common/vector_loop-inl.h"
#include "operators/shape/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

using Bytes = hn::ScalableTag<uint8_t>;
constexpr int64_t kVectorBytes = hn::MaxLanes(Bytes());

// Calls `copy(from, to)` for each run of one plane.
template <class F>
HWY_INLINE void ForEachRun(const CopyLoops& loops, const uint8_t* from, uint8_t* to,
                           const F& copy) {
  CopyAxis inner = loops.columns, outer = loops.rows;
  if (inner.size < 8 && inner.size < outer.size) std::swap(inner, outer);
  for (int64_t i = 0; i < outer.size; ++i) {
    const uint8_t* source = from + i * outer.from;
    uint8_t* destination = to + i * outer.to;
    for (int64_t j = 0; j < inner.size; ++j) {
      copy(source + j * inner.from, destination + j * inner.to);
    }
  }
}

// Runs of at least kWidth bytes and fewer than twice that, as one move or two that overlap.
template <int64_t kWidth>
void CopyShortRuns(const CopyLoops& loops, const uint8_t* from, uint8_t* to) {
  const int64_t rest = loops.bytes - kWidth;
  if (rest == 0) {
    ForEachRun(loops, from, to, [](const uint8_t* source, uint8_t* destination) HWY_ATTR {
      std::memcpy(destination, source, kWidth);
    });
  } else {
    ForEachRun(loops, from, to, [rest](const uint8_t* source, uint8_t* destination) HWY_ATTR {
      std::memcpy(destination, source, kWidth);
      std::memcpy(destination + rest, source + rest, kWidth);
    });
  }
}

// One run of at least a vector. All stores but the first and the last are aligned.
template <Stores kStores>
HWY_INLINE void CopyVectors(const uint8_t* from, uint8_t* to, int64_t bytes) {
  const Bytes d;
  auto i = static_cast<int64_t>((0 - reinterpret_cast<uintptr_t>(to)) % kVectorBytes);
  if (i != 0) hn::StoreU(hn::LoadU(d, from), d, to);
  const int64_t last = bytes - kVectorBytes;
  for (; i <= last; i += kVectorBytes) {
    if constexpr (kStores == Stores::kStreaming) {
      hn::Stream(hn::LoadU(d, from + i), d, to + i);
    } else {
      hn::Store(hn::LoadU(d, from + i), d, to + i);
    }
  }
  if (i < bytes) hn::StoreU(hn::LoadU(d, from + last), d, to + last);
}

template <Stores kStores>
void CopyLongRuns(const CopyLoops& loops, const uint8_t* from, uint8_t* to) {
  const int64_t bytes = loops.bytes;
  ForEachRun(loops, from, to, [bytes](const uint8_t* source, uint8_t* destination) HWY_ATTR {
    CopyVectors<kStores>(source, destination, bytes);
  });
}

// Fills each of a dense plane's rows with one element. A row's last vector spills into the rows
// after it, which are written later; those too near the plane's end are filled element by element.
template <class D>
void FillRows(const CopyLoops& loops, const uint8_t* from, uint8_t* to) {
  using T = hn::TFromD<D>;
  constexpr int64_t kStep = hn::MaxLanes(D()) * sizeof(T);
  const hn::Repartition<uint8_t, D> bytes;
  const CopyAxis rows = loops.rows;
  const int64_t width = loops.columns.size * loops.bytes, last = rows.size * width - kStep;
  for (int64_t row = 0; row < rows.size; ++row) {
    T value;
    std::memcpy(&value, from + row * rows.from, sizeof(T));
    const auto values = hn::BitCast(bytes, hn::Set(D(), value));
    int64_t i = row * width;
    const int64_t end = i + width;
    if (end <= last) [[likely]] {
      for (; i < end; i += kStep) hn::StoreU(values, bytes, to + i);
    } else {
      for (; i + kStep <= end; i += kStep) hn::StoreU(values, bytes, to + i);
      for (; i < end; i += sizeof(T)) std::memcpy(to + i, &value, sizeof(T));
    }
  }
}

// The way to copy a plane whose runs are of T's size.
template <class T>
PlaneCopy ChooseForElements(const CopyLoops& loops) {
  const CopyAxis &columns = loops.columns, &rows = loops.rows;
  if (columns.to == loops.bytes) {
    const int64_t width = columns.size * loops.bytes;
    if (columns.from == 0 && (rows.size == 1 || rows.to == width)) {
      return width <= 32 ? FillRows<hn::Full128<T>> : FillRows<hn::ScalableTag<T>>;
    }
    if (rows.from == loops.bytes) {
      if (const PlaneCopy transpose = ChooseTransposition<T>(loops)) return transpose;
    }
  }
  return CopyShortRuns<sizeof(T)>;
}

PlaneCopy Choose(const CopyLoops& loops, Stores stores) {
  const int64_t bytes = loops.bytes;
  if (bytes >= 64) {
    // The two ends of a run go through the cache, which would spoil the gain for a short one.
    return stores == Stores::kStreaming && bytes >= 1024 ? CopyLongRuns<Stores::kStreaming>
                                                         : CopyLongRuns<Stores::kCached>;
  }
  if (bytes >= 32) return CopyShortRuns<32>;
  if (bytes >= 16) return CopyShortRuns<16>;
  if (bytes >= 8) return bytes == 8 ? ChooseForElements<uint64_t>(loops) : CopyShortRuns<8>;
  if (bytes >= 4) return bytes == 4 ? ChooseForElements<uint32_t>(loops) : CopyShortRuns<4>;
  if (bytes >= 2) return bytes == 2 ? ChooseForElements<uint16_t>(loops) : CopyShortRuns<2>;
  return ChooseForElements<uint8_t>(loops);
}

void CopyPlanes(const CopyLoops& loops, const uint8_t* from, uint8_t* to, Stores stores) {
  const PlaneCopy copy = Choose(loops, stores);
  const CopyAxis planes = loops.planes;
  for (int64_t i = 0; i < planes.size; ++i) copy(loops, from + i * planes.from, to + i * planes.to);
}

}  // namespace
}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(CopyPlanes);

void CopyRuns(const CopyLoops& loops, const std::byte* from, std::byte* to, Stores stores) {
  const auto copy = HWY_DYNAMIC_DISPATCH(CopyPlanes);
  copy(loops, reinterpret_cast<const uint8_t*>(from), reinterpret_cast<uint8_t*>(to), stores);
}

void FinishCopies(Stores stores) {
  if (stores == Stores::kStreaming) hwy::FlushStream();
}

}  // namespace doppio::kernels
#endif
