#include "kernels/gemm/sparse_kernels.h"

#include <algorithm>

#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/sparse_kernels.cc"

#include <hwy/foreach_target.h>

#include "kernels/gemm/bounds-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

// Bit i tells whether value i, of at most 64, is other than zero. NaN is.
HWY_INLINE uint64_t NonzeroBits(const float* values, int64_t count) {
  const Floats d;
  const auto bits_of = [&](Vector v) HWY_ATTR {
    uint8_t bytes[8] = {};
    hn::StoreMaskBits(d, hn::Eq(v, hn::Zero(d)), bytes);
    return (uint64_t{bytes[0]} | uint64_t{bytes[1]} << 8) ^ ((uint64_t{1} << kLanes) - 1);
  };
  uint64_t bits = 0;
  if (count == 64) {
    HWY_UNROLL(16)
    for (int i = 0; i < 64; i += kLanes) bits |= bits_of(hn::LoadU(d, values + i)) << i;
  } else {
    for (int i = 0; i < count; i += kLanes)
      bits |= bits_of(LoadFirst(d, values + i, count - i)) << i;
  }
  return bits;
}

int64_t CountNonzeros(std::span<const float> values) {
  size_t count = 0;
  for (int64_t i = 0; i < std::ssize(values); i += 64) {
    count += hwy::PopCount(NonzeroBits(&values[i], std::min<int64_t>(std::ssize(values) - i, 64)));
  }
  return static_cast<int64_t>(count);
}

// Some steps of the depth: where they lie in a row of A and in the panels, and what follows them.
struct Slice {
  int64_t a_offset, size;
  const float* b[2];
  const float* next[2];
  bool first, last;
};

template <int kLeft, int kRight>
void MultiplySlice(const SparsePairProduct& p, const Slice slice) {
  constexpr int kVectors = kLeft + kRight;
  constexpr int64_t kPanelBytes = int64_t{kLeft} * kLanes * 4;
  const Floats d;
  const int64_t rows = p.a.count, in_last = p.columns - (kVectors - 1) * kLanes;
  // Each row fetches its share of the next slice's weights.
  const int64_t share =
      std::min((slice.size * kPanelBytes / kLineBytes + rows - 1) / rows, int64_t{16}) * kLineBytes;
  const int64_t fetched = slice.size * kPanelBytes;
  uint64_t next_bits = NonzeroBits(p.a[0] + slice.a_offset, slice.size);
  for (int64_t row = 0; row < rows; ++row) {
    const float* const a = p.a[row] + slice.a_offset;
    float* const kept = p.sums + row * kVectors * kLanes;
    Vector sums[1][kVectors];
    const float* const start = slice.first ? p.bias : kept;
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) {
      sums[0][v] = start != nullptr ? hn::Load(d, start + v * kLanes) : hn::Zero(d);
    }
    // The loop's end is unpredictable. Its count is known a row ahead, so that a wrong guess is
    // found while the multiply-adds before it are still running.
    uint64_t bits = next_bits;
    next_bits = NonzeroBits(p.a[std::min(row + 1, rows - 1)] + slice.a_offset, slice.size);
    const float* const later = p.a[std::min(row + 3, rows - 1)] + slice.a_offset;
    HWY_UNROLL(4)
    for (int64_t at = 0; at < 64 * 4; at += kLineBytes) PrefetchAhead(later, at);
    for (int64_t at = row * share; at < std::min((row + 1) * share, fetched); at += kLineBytes) {
      PrefetchAhead(slice.next[0], at);
      PrefetchAhead(slice.next[1], at);
    }
    if (slice.last) PrefetchRow<kVectors>(p.to, std::min(row + 2, rows - 1));
    for (; bits != 0; bits &= bits - 1) {
      const size_t k = hwy::Num0BitsBelowLS1Bit_Nonzero64(bits);
      const Vector x = hn::Set(d, a[k]);
      const float* const left = slice.b[0] + k * kLeft * kLanes;
      const float* const right = slice.b[1] + k * kRight * kLanes;
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) {
        const float* const weights = v < kLeft ? left + v * kLanes : right + (v - kLeft) * kLanes;
        sums[0][v] = hn::MulAdd(x, hn::Load(d, weights), sums[0][v]);
      }
    }
    if (slice.last) {
      FinishTile(sums, p.to.At(row, 0), [](int r) { return r; }, in_last);
    } else {
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) hn::Store(sums[0][v], d, kept + v * kLanes);
    }
  }
}

void MultiplySparsePair(const SparsePairProduct& p) {
  constexpr int kWide = kTileVectors, kNarrow = kTileVectors - 1;
  const auto multiply = p.vectors[1] == kWide   ? MultiplySlice<kWide, kWide>
                        : p.vectors[0] == kWide ? MultiplySlice<kWide, kNarrow>
                                                : MultiplySlice<kNarrow, kNarrow>;
  const int64_t depth = p.a.depth();
  Slice slice{0, 0, {}, {p.b[0], p.b[1]}, true, false};
  int64_t done = 0;
  for (const int64_t run : p.a.runs) {
    for (int64_t k = 0; k < p.a.run_length; k += slice.size, slice.first = false) {
      slice.a_offset = run + k;
      slice.size = std::min(p.slice_depth, p.a.run_length - k);
      done += slice.size;
      slice.last = done == depth;
      for (int i = 0; i < 2; ++i) {
        slice.b[i] = slice.next[i];
        slice.next[i] = slice.last ? p.upcoming[i] : p.b[i] + done * p.vectors[i] * kLanes;
      }
      multiply(p, slice);
    }
  }
}

// Narrower vectors have too few accumulators in two panels to hide a multiply-add's latency.
constexpr SparseKernels kEntry{kLanes == 16  ? 0.7f
                               : kLanes == 8 ? 0.4f
                                             : 0,
                               CountNonzeros, MultiplySparsePair};

}  // namespace

const SparseKernels& SparseEntry() { return kEntry; }

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
