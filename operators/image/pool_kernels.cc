#include "operators/image/pool_kernels.h"

#include <cmath>
#include <limits>

#include "doppio/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operators/image/pool_kernels.cc"
#include <hwy/foreach_target.h>

#include "operators/common/lanes-inl.h"
#include "operators/common/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

struct Greatest {
  static constexpr float kIdentity = -std::numeric_limits<float>::infinity();
  static constexpr float kOfNothing = std::numeric_limits<float>::lowest();

  // A NaN wins, on either side.
  static HWY_INLINE FloatVector Join(FloatVector a, FloatVector b) {
    return hn::IfThenElse(hn::Eq(a, a), AtLeast(a, b), a);
  }
  static HWY_INLINE float Join(float a, float b) { return b < a || std::isnan(a) ? a : b; }
  static HWY_INLINE float Fold(FloatVector v) {
    return hn::AllFalse(kFloatTag, hn::IsNaN(v)) ? hn::GetLane(hn::MaxOfLanes(kFloatTag, v))
                                                 : std::numeric_limits<float>::quiet_NaN();
  }
};

struct Total {
  static constexpr float kIdentity = 0, kOfNothing = 0;

  static HWY_INLINE FloatVector Join(FloatVector a, FloatVector b) { return hn::Add(a, b); }
  static HWY_INLINE float Join(float a, float b) { return a + b; }
  static HWY_INLINE float Fold(FloatVector v) { return hn::GetLane(hn::SumOfLanes(kFloatTag, v)); }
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

// Joins `count` values from each of `taps` neighbouring places in each of the rows.
template <class Op>
HWY_INLINE void JoinTaps(const Rows& rows, int64_t offset, int64_t taps, int64_t count,
                         float factor, float* y) {
  ForVectors<4>(count, [&](int64_t i, auto lanes) HWY_ATTR {
    constexpr int kVectors = decltype(lanes)::kVectors;
    FloatVector joined[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) joined[v] = Splat(Op::kIdentity);
    for (int64_t d = 0; d < rows.depth; ++d) {
      for (int64_t h = 0; h < rows.height; ++h) {
        const float* row = rows.first + d * rows.depth_step + h * rows.height_step + offset + i;
        for (int64_t tap = 0; tap < taps; ++tap) {
          HWY_UNROLL(4)
          for (int v = 0; v < kVectors; ++v) {
            joined[v] = Op::Join(joined[v], lanes.Load(row + tap * count + v * kFloatLanes));
          }
        }
      }
    }
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      lanes.Store(hn::Mul(joined[v], Splat(factor)), y + i + v * kFloatLanes);
    }
  });
}

HWY_INLINE float Factor(const PoolTask& task, int64_t covered) {
  if (task.pooling == Pooling::kMax) return 1;
  const bool padding_counts = task.pooling == Pooling::kMeanWithPadding;
  return 1 / static_cast<float>(padding_counts ? task.geometry.kernel_size() : covered);
}

template <class Op>
void PoolInterleaved(const PoolTask& task, const Rows& rows, float* y) {
  const WindowAxis& width = task.geometry.width();
  for (int64_t w = 0; w < width.output; ++w, y += task.channels) {
    const Range taps = Covered(width, w);
    if (taps.size() == 0) {
      std::fill_n(y, task.channels, Op::kOfNothing);
    } else {
      JoinTaps<Op>(rows, taps.begin * task.channels, taps.size(), task.channels,
                   Factor(task, rows.depth * rows.height * taps.size()), y);
    }
  }
}

// Joins the rows into one, then each run of a window's width in place, and picks the strides.
template <class Op>
void PoolPlanar(const PoolTask& task, const Rows& rows, float* line, float* y) {
  const WindowAxis& width = task.geometry.width();
  JoinTaps<Op>(rows, 0, 1, width.input, 1, line);
  const auto cut_short = [&](int64_t w)
                             HWY_ATTR { return Covered(width, w).size() < width.kernel; };
  const auto pool_alone = [&](int64_t w) HWY_ATTR {
    const Range taps = Covered(width, w);
    float joined = Op::kIdentity;
    for (int64_t i = taps.begin; i < taps.end; ++i) joined = Op::Join(joined, line[i]);
    y[w] = taps.size() == 0 ? Op::kOfNothing
                            : joined * Factor(task, rows.depth * rows.height * taps.size());
  };
  Range whole{0, width.output};
  while (whole.size() > 0 && cut_short(whole.begin)) pool_alone(whole.begin++);
  while (whole.size() > 0 && cut_short(whole.end - 1)) pool_alone(--whole.end);
  if (whole.size() == 0) return;
  if (width.stride > 2 || whole.size() < 4) {
    for (int64_t w = whole.begin; w < whole.end; ++w) pool_alone(w);
    return;
  }
  const float* from = line + width.Start(whole.begin);
  float* to = width.stride == 1 ? y + whole.begin : line;
  JoinTaps<Op>({from, 1, width.kernel, 0, 1}, 0, 1, (whole.size() - 1) * width.stride + 1,
               Factor(task, rows.depth * rows.height * width.kernel), to);
  if (width.stride == 1) return;
  for (int64_t w = 0; w < whole.size(); ++w) y[whole.begin + w] = line[2 * w];
}

template <class Op>
void PoolWholePlanes(const PoolTask& task, Range planes) {
  const int64_t size = task.geometry.input_size();
  const FloatVector identity = Splat(Op::kIdentity);
  const auto rest = static_cast<size_t>(size % kFloatLanes);
  const float factor = Factor(task, size);
  for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
    const float* x = task.x + plane * size;
    FloatVector joined =
        hn::IfThenElse(hn::FirstN(kFloatTag, rest), LoadFirst(kFloatTag, x, rest), identity);
    for (auto i = static_cast<int64_t>(rest); i < size; i += kFloatLanes) {
      joined = Op::Join(joined, hn::LoadU(kFloatTag, x + i));
    }
    task.y[plane] = Op::Fold(joined) * factor;
  }
}

template <class Op>
void PoolRowsWith(const PoolTask& task, Range part, float* scratch) {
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
  for (int64_t row = part.begin; row < part.end; ++row) {
    const Range depths = Covered(depth, d), heights = Covered(height, h);
    float* y = task.y + row * row_size;
    if (depths.size() == 0 || heights.size() == 0) {
      std::fill_n(y, row_size, Op::kOfNothing);
    } else {
      const int64_t first = (map * depth.input + depths.begin) * height.input + heights.begin;
      const Rows rows{task.x + first * height_step, depths.size(), heights.size(), depth_step,
                      height_step};
      task.channels == 1 ? PoolPlanar<Op>(task, rows, scratch, y)
                         : PoolInterleaved<Op>(task, rows, y);
    }
    if (++h == height.output) h = 0, ++d;
    if (d == depth.output) d = 0, ++map;
  }
}

}  // namespace

void PoolRows(const PoolTask& task, Range rows, float* scratch) {
  task.pooling == Pooling::kMax ? PoolRowsWith<Greatest>(task, rows, scratch)
                                : PoolRowsWith<Total>(task, rows, scratch);
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(PoolRows);

void PoolRows(const PoolTask& task, Range rows, float* scratch) {
  HWY_DYNAMIC_DISPATCH(PoolRows)(task, rows, scratch);
}

}  // namespace doppio::kernels
#endif
