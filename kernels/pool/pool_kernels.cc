#include "kernels/pool/pool_kernels.h"

#include <limits>
#include <optional>
#include <type_traits>

#include "core/cpu/tuning.h"
#include "core/threads/cancellation.h"
#include "doppio/detail/buffer.h"
#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pool/pool_kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/common/lanes-inl.h"
#include "kernels/common/row_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

struct Greatest : Selecting<true, true> {
  static constexpr float kIdentity = -std::numeric_limits<float>::infinity();
  static constexpr float kOfNothing = std::numeric_limits<float>::lowest();

  // The general form keeps NaN with a comparison and a selection, which these targets can spare.
  template <class V>
  static HWY_INLINE V Combine(V a, V b) {
    if constexpr (std::is_same_v<V, FloatVector>) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
      return V{
          _mm512_mask_max_ps(b.raw, _mm512_cmp_ps_mask(b.raw, b.raw, _CMP_ORD_Q), b.raw, a.raw)};
#elif HWY_ARCH_ARM_A64
      return V{vmaxq_f32(a.raw, b.raw)};
#endif
    }
    return Selecting::Combine(a, b);
  }
};

struct Total : Summing {
  static constexpr float kIdentity = 0, kOfNothing = 0;
};

// The inputs that window i covers, without the padding.
HWY_INLINE Range Covered(const WindowAxis& axis, int64_t i) {
  const int64_t start = axis.Start(i);
  return {std::clamp<int64_t>(start, 0, axis.input),
          std::clamp<int64_t>(start + axis.kernel, 0, axis.input)};
}

// The input's rows under one row of the output.
struct Rows {
  const float* first;
  int64_t depth, height, depth_step, height_step;
};

// JoinTaps for the kVectors vectors from value `first` on. The last may overlap its neighbour.
template <class Op, int kVectors, class Lanes>
HWY_INLINE void JoinVectors(const Rows& rows, int64_t taps, int64_t count, int64_t first,
                            Lanes lanes, float factor, float* y) {
  const int64_t last =
      std::clamp<int64_t>(count - kFloatLanes, 0, first + (kVectors - 1) * kFloatLanes);
  const auto at = [=](int v) { return v == kVectors - 1 ? last : first + v * kFloatLanes; };
  FloatVector joined[kVectors];
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) joined[v] = Splat(Op::kIdentity);
  for (int64_t d = 0; d < rows.depth; ++d) {
    for (int64_t h = 0; h < rows.height; ++h) {
      const float* place = rows.first + d * rows.depth_step + h * rows.height_step;
      for (int64_t tap = 0; tap < taps; ++tap, place += count) {
        HWY_UNROLL(4)
        for (int v = 0; v < kVectors; ++v) {
          joined[v] = Op::Combine(joined[v], lanes.Load(place + at(v)));
        }
      }
    }
  }
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) lanes.Store(hn::Mul(joined[v], Splat(factor)), y + at(v));
}

void SumManyTaps(const Rows& rows, int64_t taps, int64_t count, float factor, float* y);

// Joins `count` values from each of `taps` neighbouring places in each of the rows.
template <class Op>
HWY_INLINE void JoinTaps(const Rows& rows, int64_t taps, int64_t count, float factor, float* y) {
  if (std::is_same_v<Op, Total> && HWY_UNLIKELY(rows.depth * rows.height * taps > kLongestChain)) {
    return SumManyTaps(rows, taps, count, factor, y);
  }
  if (count < kFloatLanes) {
    const PartialVector lanes{static_cast<size_t>(count)};
    return JoinVectors<Op, 1>(rows, taps, count, 0, lanes, factor, y);
  }
  const WholeVectors<1> lanes;
  int64_t i = 0;
  for (; count - i > 3 * kFloatLanes; i += 4 * kFloatLanes) {
    JoinVectors<Op, 4>(rows, taps, count, i, lanes, factor, y);
  }
  if (count - i > 2 * kFloatLanes) {
    JoinVectors<Op, 3>(rows, taps, count, i, lanes, factor, y);
  } else if (count - i > kFloatLanes) {
    JoinVectors<Op, 2>(rows, taps, count, i, lanes, factor, y);
  } else if (count > i) {
    JoinVectors<Op, 1>(rows, taps, count, i, lanes, factor, y);
  }
}

// Takes the window in pieces that are short enough: several whole rows, or part of one.
HWY_NOINLINE void SumManyTaps(const Rows& rows, int64_t taps, int64_t count, float factor,
                              float* y) {
  LongSum sum(count);
  CancellationPoll poll;
  const int64_t together = std::max<int64_t>(kLongestChain / taps, 1);
  for (int64_t d = 0; d < rows.depth; ++d) {
    for (int64_t h = 0; h < rows.height; h += together) {
      for (int64_t tap = 0; tap < taps; tap += kLongestChain) {
        const Rows piece{rows.first + d * rows.depth_step + h * rows.height_step + tap * count, 1,
                         std::min(together, rows.height - h), 0, rows.height_step};
        JoinTaps<Total>(piece, std::min(kLongestChain, taps - tap), count, 1, sum.piece());
        sum.Add();
        poll.After(kLongestChain * count);
      }
    }
  }
  sum.Store(factor, y);
}

HWY_INLINE float Factor(const PoolTask& task, int64_t covered) {
  if (task.pooling == Pooling::kMax || task.pooling == Pooling::kSum) return 1;
  const bool padding_counts = task.pooling == Pooling::kMeanWithPadding;
  return 1 / static_cast<float>(padding_counts ? task.geometry.kernel_size() : covered);
}

template <class Op>
HWY_NOINLINE void PoolInterleaved(const PoolTask& task, Rows rows, float* y) {
  const WindowAxis& width = task.geometry.width();
  const int64_t channels = task.channels, taps_down = rows.depth * rows.height;
  // Windows that overlap share their columns, so those are joined first, into one line.
  std::optional<Scratch<float>> line;
  if (width.kernel > 2 * width.stride && taps_down > 1 && width.output > 2) {
    JoinTaps<Op>(rows, 1, width.input * channels, 1, line.emplace(width.input * channels).data());
    rows = {line->data(), 1, 1, 0, 0};
  }
  CancellationPoll poll;
  for (int64_t w = 0; w < width.output; ++w, y += task.channels) {
    const Range taps = Covered(width, w);
    if (taps.size() == 0) {
      std::fill_n(y, task.channels, Op::kOfNothing);
    } else if (width.stride == 1 && taps.size() == width.kernel && rows.depth * rows.height == 1) {
      // The whole windows of a line are one run of values, with taps that lie a pixel apart. A
      // long run is cut, so that it can be cancelled.
      const int64_t count = std::min({width.output - w, width.input - taps.end + 1,
                                      cpu::CountThatFits(1 << 20, width.kernel * channels)});
      JoinTaps<Op>({rows.first + taps.begin * channels, 1, width.kernel, 0, channels}, 1,
                   count * channels, Factor(task, taps_down * width.kernel), y);
      poll.After(count * width.kernel * channels);
      w += count - 1;
      y += (count - 1) * channels;
    } else {
      Rows window = rows;
      window.first += taps.begin * task.channels;
      JoinTaps<Op>(window, taps.size(), task.channels, Factor(task, taps_down * taps.size()), y);
      poll.After(rows.depth * rows.height * taps.size() * task.channels);
    }
  }
}

// Planar maps are pooled vertically into lines that are padded with the identity, and then along
// those. Several lines are made before any is read: an unaligned load right after the stores would
// stall on store forwarding.
struct Lines {
  int64_t count = 0, pitch = 0;
};
constexpr int64_t kMostLines = 16;

// None if the padding would dwarf the input, if a window lies in it entirely, or if it is too wide
// for one chain of additions.
Lines LinesFor(const PoolTask& task) {
  constexpr int64_t kMostExcess = 64;
  const WindowAxis& width = task.geometry.width();
  if (task.channels != 1 || width.input > 1 << 29 || width.kernel > width.input + kMostExcess ||
      width.stride > kMostExcess ||
      (task.pooling != Pooling::kMax && width.kernel > 4 * kLongestChain) || width.pad_begin < 0 ||
      Covered(width, 0).size() == 0 || Covered(width, width.output - 1).size() == 0) {
    return {};
  }
  const int64_t read = RoundUp(width.output, kFloatLanes) * width.stride + width.kernel;
  const int64_t pitch = RoundUp(std::max(read, width.pad_begin + width.input), kFloatLanes);
  return {std::min(cpu::CountThatFits(cpu::ThisTuning().l1_tile_bytes / 2, 4 * pitch), kMostLines),
          pitch};
}

// Pools along a line for each of `taps_down`, which are the numbers of rows in them.
template <class Op, class Load>
HWY_INLINE void PoolLines(const PoolTask& task, const float* lines, int64_t pitch,
                          std::span<const float> taps_down, const Load& load, float* y) {
  const WindowAxis width = task.geometry.width();
  const hn::ScalableTag<int32_t> di;
  const auto splat = [di](int64_t value)
                         HWY_ATTR { return hn::Set(di, static_cast<int32_t>(value)); };
  const auto steps = hn::Mul(hn::Iota(di, 0), splat(width.stride));
  const Pooling pooling = task.pooling;
  const FloatVector factor = Splat(Factor(task, 1));
  CancellationPoll poll;
  ForVectors(width.output, [&](int64_t w, auto lanes) HWY_ATTR {
    poll.After(std::ssize(taps_down) * width.kernel);
    const auto start = hn::Add(steps, splat(width.Start(w)));
    const auto end = hn::Min(hn::Add(start, splat(width.kernel)), splat(width.input));
    const FloatVector taps_along = hn::ConvertTo(kFloatTag, hn::Sub(end, hn::Max(start, splat(0))));
    for (int64_t line = 0; line < std::ssize(taps_down); ++line) {
      const float* from = lines + line * pitch + w * width.stride;
      FloatVector joined = load(from, steps);
      for (int64_t tap = 1; tap < width.kernel; ++tap) {
        joined = Op::Combine(joined, load(from + tap, steps));
      }
      lanes.Store(pooling == Pooling::kMean
                      ? hn::Div(joined, hn::Mul(taps_along, Splat(taps_down[line])))
                      : hn::Mul(joined, factor),
                  y + line * width.output + w);
    }
  });
}

template <class Op>
void PoolLines(const PoolTask& task, const float* lines, int64_t pitch,
               std::span<const float> taps_down, float* y) {
  const auto pool = [&](const auto& load)
                        HWY_ATTR { PoolLines<Op>(task, lines, pitch, taps_down, load, y); };
  const int64_t stride = task.geometry.width().stride;
  if (stride == 1) {
    pool([](const float* from, auto) HWY_ATTR { return hn::LoadU(kFloatTag, from); });
  } else if (stride == 2) {
    pool([](const float* from, auto) HWY_ATTR {
      return hn::ConcatEven(kFloatTag, hn::LoadU(kFloatTag, from + kFloatLanes),
                            hn::LoadU(kFloatTag, from));
    });
  } else {
    pool([](const float* from, auto steps)
             HWY_ATTR { return hn::GatherIndex(kFloatTag, from, steps); });
  }
}

template <class Op>
void PoolWholePlanes(const PoolTask& task, Range planes) {
  const int64_t size = task.geometry.input_size();
  const float factor = Factor(task, size);
  WithVectorFor<float>(size, [=, x = task.x, y = task.y](auto d) HWY_ATTR {
    for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
      y[plane] = FoldRow<Op>(d, size, Itself(), x + plane * size) * factor;
    }
  });
}

template <class Op>
void PoolRowsWith(const PoolTask& task, Range part) {
  const auto& [depth, height, width] = task.geometry.axes;
  const auto spans = [](const WindowAxis& axis) HWY_ATTR {
    return axis.output == 1 && Covered(axis, 0).size() == axis.input;
  };
  if (task.channels == 1 && std::ranges::all_of(task.geometry.axes, spans)) {
    return PoolWholePlanes<Op>(task, part);
  }
  const int64_t height_step = width.input * task.channels, depth_step = height.input * height_step;
  const int64_t row_size = width.output * task.channels;
  int64_t h = part.begin % height.output, d = part.begin / height.output % depth.output;
  int64_t map = part.begin / height.output / depth.output;
  Lines lines = LinesFor(task);
  lines.count = std::min(lines.count, part.size());
  const Scratch<float> padded(lines.count * lines.pitch);
  Map(padded.span(), Stores::kCached, [](auto) HWY_ATTR { return Splat(Op::kIdentity); });
  float taps_down[kMostLines];
  int64_t waiting = 0;
  // Rows can take a few nanoseconds, so they are counted by the batch.
  CancellationPoll poll;
  const int64_t row_work =
      std::min(depth.kernel, depth.input) * std::min(height.kernel, height.input) * height_step +
      width.kernel * row_size;
  const auto finish_before = [&](int64_t row) HWY_ATTR {
    if (waiting == 0) return;
    poll.After(waiting * row_work);
    PoolLines<Op>(task, padded.data(), lines.pitch, {taps_down, taps_down + waiting},
                  task.y + (row - waiting) * row_size);
    waiting = 0;
  };
  for (int64_t row = part.begin; row < part.end; ++row) {
    const Range depths = Covered(depth, d), heights = Covered(height, h);
    float* y = task.y + row * row_size;
    if (depths.size() == 0 || heights.size() == 0) {
      finish_before(row);
      std::fill_n(y, row_size, Op::kOfNothing);
      poll.After(row_size);
    } else {
      const int64_t first = (map * depth.input + depths.begin) * height.input + heights.begin;
      const Rows rows{task.x + first * height_step, depths.size(), heights.size(), depth_step,
                      height_step};
      if (lines.count == 0) {
        PoolInterleaved<Op>(task, rows, y);
        poll.After(row_work);
      } else {
        JoinTaps<Op>(rows, 1, width.input, 1,
                     padded.data() + waiting * lines.pitch + width.pad_begin);
        taps_down[waiting++] = static_cast<float>(rows.depth * rows.height);
        if (waiting == lines.count || row + 1 == part.end) finish_before(row + 1);
      }
    }
    if (++h == height.output) h = 0, ++d;
    if (d == depth.output) d = 0, ++map;
  }
}

}  // namespace

void PoolRows(const PoolTask& task, Range rows) {
  task.pooling == Pooling::kMax ? PoolRowsWith<Greatest>(task, rows)
                                : PoolRowsWith<Total>(task, rows);
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(PoolRows);

void PoolRows(const PoolTask& task, Range rows) { HWY_DYNAMIC_DISPATCH(PoolRows)(task, rows); }

}  // namespace doppio::kernels
#endif
