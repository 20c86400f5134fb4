#include "kernels/conv/winograd_kernels.h"

#include <algorithm>
#include <array>
#include <utility>

#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/winograd_kernels.cc"

#include <hwy/foreach_target.h>

#include "kernels/gemm/bounds-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

using hn::Add;
using hn::Sub;

constexpr int kSide = kMostWinogradPoints;
// A tile between the transform of its columns and that of its rows: some vectors of channels.
using HalfDone = float[kTileVectors][kSide][kSide][kLanes];

HWY_INLINE Vector TimesPlus(float factor, Vector v, Vector addend) {
  return hn::MulAdd(hn::Set(Floats(), factor), v, addend);
}

// The input's transform along one axis. The row of point p has the coefficients of the product of
// (x - q) over the other finite points q. Those of p and -p share their even and odd terms.
HWY_INLINE void TransformInputs(const Vector (&x)[1], Vector (&v)[1]) { v[0] = x[0]; }

HWY_INLINE void TransformInputs(const Vector (&x)[4], Vector (&v)[4]) {
  v[0] = Sub(x[2], x[0]);
  v[1] = Add(x[2], x[1]);
  v[2] = Sub(x[2], x[1]);
  v[3] = Sub(x[3], x[1]);
}

HWY_INLINE void TransformInputs(const Vector (&x)[6], Vector (&v)[6]) {
  const Vector even1 = TimesPlus(-4, x[2], x[4]), odd1 = TimesPlus(-4, x[1], x[3]);
  const Vector even2 = Sub(x[4], x[2]), odd2 = Sub(x[3], x[1]);
  v[0] = TimesPlus(4, Sub(x[0], x[2]), even2);
  v[1] = Add(even1, odd1);
  v[2] = Sub(even1, odd1);
  v[3] = TimesPlus(2, odd2, even2);
  v[4] = TimesPlus(-2, odd2, even2);
  v[5] = TimesPlus(-4, odd2, Sub(x[5], x[3]));
}

HWY_INLINE void TransformInputs(const Vector (&x)[8], Vector (&v)[8]) {
  const Vector even1 = TimesPlus(-4.25f, x[4], Add(x[2], x[6]));
  const Vector odd1 = TimesPlus(-4.25f, x[3], Add(x[1], x[5]));
  const Vector even2 = TimesPlus(-1.25f, x[4], TimesPlus(0.25f, x[2], x[6]));
  const Vector odd2 = TimesPlus(-1.25f, x[3], TimesPlus(0.25f, x[1], x[5]));
  const Vector even3 = TimesPlus(-5, x[4], TimesPlus(4, x[2], x[6]));
  const Vector odd3 = TimesPlus(-5, x[3], TimesPlus(4, x[1], x[5]));
  v[0] = TimesPlus(5.25f, Sub(x[2], x[4]), Sub(x[6], x[0]));
  v[1] = Add(even1, odd1);
  v[2] = Sub(even1, odd1);
  v[3] = TimesPlus(2, odd2, even2);
  v[4] = TimesPlus(-2, odd2, even2);
  v[5] = TimesPlus(0.5f, odd3, even3);
  v[6] = TimesPlus(-0.5f, odd3, even3);
  v[7] = TimesPlus(5.25f, Sub(x[3], x[5]), Sub(x[7], x[1]));
}

// Output j is the sum of p^j * m[p] over the points p. Infinity counts for the last one only.
template <int kPoints, int kOutputs>
HWY_INLINE void TransformOutputs(const Vector (&m)[kPoints], Vector (&y)[kOutputs]) {
  if constexpr (kPoints == 1) {
    y[0] = m[0];
  } else {
    HWY_UNROLL(8)
    for (int j = 0; j < kOutputs; ++j) {
      const auto pair = [&](int i) HWY_ATTR {
        return j % 2 == 0 ? Add(m[i], m[i + 1]) : Sub(m[i], m[i + 1]);
      };
      const auto power = static_cast<float>(1 << j);
      y[j] = pair(1);
      if constexpr (kPoints > 4)
        y[j] = j == 0 ? Add(pair(3), y[j]) : TimesPlus(power, pair(3), y[j]);
      if constexpr (kPoints > 6) {
        y[j] = j == 0 ? Add(pair(5), y[j]) : TimesPlus(1 / power, pair(5), y[j]);
      }
    }
    y[0] = Add(y[0], m[0]);
    y[kOutputs - 1] = Add(y[kOutputs - 1], m[kPoints - 1]);
  }
}

// Transforms the columns of the channels [begin, end), and adds their squares to `energy`.
template <int kPoints>
void InputColumns(const WinogradInput& in, int64_t begin, int64_t end, HalfDone& half,
                  float* energy) {
  const Floats d;
  constexpr int kSums = std::min(kPoints, 4);
  Vector squares[kSums];
  HWY_UNROLL(4)
  for (int i = 0; i < kSums; ++i) squares[i] = i == 0 ? hn::Load(d, energy) : hn::Zero(d);
  const Range rows = in.inner_rows, columns = in.inner_columns;
  const int64_t row_step = in.row_step;
  for (int64_t column = 0; column < in.columns; ++column) {
    const bool inside = column >= columns.begin && column < columns.end;
    const int64_t first = (column - columns.begin) * in.column_step - rows.begin * row_step;
    for (int64_t c = begin, vector = 0; c < end; c += kLanes, ++vector) {
      Vector x[kPoints], v[kPoints];
      if (HWY_LIKELY(inside && rows.size() == kPoints && c + kLanes <= end)) {
        HWY_UNROLL(8)
        for (int i = 0; i < kPoints; ++i) x[i] = hn::LoadU(d, in.from + (first + i * row_step + c));
      } else {
        HWY_UNROLL(8)
        for (int i = 0; i < kPoints; ++i) {
          x[i] = inside && i >= rows.begin && i < rows.end
                     ? LoadFirst(d, in.from + (first + i * row_step + c), end - c)
                     : hn::Zero(d);
        }
      }
      TransformInputs(x, v);
      HWY_UNROLL(8)
      for (int i = 0; i < kPoints; ++i) {
        squares[i % kSums] = hn::MulAdd(x[i], x[i], squares[i % kSums]);
        hn::Store(v[i], d, half[vector][i][column]);
      }
    }
  }
  HWY_UNROLL(4)
  for (int i = 1; i < kSums; ++i) squares[0] = Add(squares[0], squares[i]);
  hn::Store(squares[0], d, energy);
}

template <int kPoints>
void InputRows(const WinogradInput& in, int64_t begin, int64_t end, const HalfDone& half) {
  const Floats d;
  const int64_t stride = in.plane_stride;
  float* to = in.to;
  for (int row = 0, rows = in.rows; row < rows; ++row, to += kPoints * stride) {
    for (int64_t c = begin, vector = 0; c < end; c += kLanes, ++vector) {
      Vector x[kPoints], v[kPoints];
      HWY_UNROLL(8)
      for (int i = 0; i < kPoints; ++i) x[i] = hn::Load(d, half[vector][row][i]);
      TransformInputs(x, v);
      HWY_UNROLL(8)
      for (int i = 0; i < kPoints; ++i) hn::StoreU(v[i], d, to + i * stride + c);
    }
  }
}

float TransformInput(const WinogradInput& in) {
  static constexpr std::array kColumns{InputColumns<1>, InputColumns<1>, InputColumns<4>,
                                       InputColumns<6>, InputColumns<8>};
  static constexpr std::array kRows{InputRows<1>, InputRows<1>, InputRows<4>, InputRows<6>,
                                    InputRows<8>};
  HWY_ALIGN HalfDone half;
  HWY_ALIGN float energy[kLanes] = {};
  for (int64_t c = 0; c < in.channels; c += kTileVectors * kLanes) {
    const int64_t end = std::min<int64_t>(c + kTileVectors * kLanes, in.channels);
    kColumns[in.rows / 2](in, c, end, half, energy);
    kRows[in.columns / 2](in, c, end, half);
  }
  return hn::GetLane(hn::SumOfLanes(Floats(), hn::Load(Floats(), energy)));
}

template <int kPoints, int kOutputs>
void OutputColumns(const WinogradOutput& out, HalfDone& half) {
  const Floats d;
  const int64_t stride = out.plane_stride, row_stride = out.columns * stride;
  const int64_t channels = out.channels;
  const float* from = out.from;
  for (int column = 0, columns = out.columns; column < columns; ++column, from += stride) {
    for (int64_t c = 0, vector = 0; c < channels; c += kLanes, ++vector) {
      Vector m[kPoints], y[kOutputs];
      HWY_UNROLL(8)
      for (int i = 0; i < kPoints; ++i) m[i] = hn::Load(d, from + i * row_stride + c);
      TransformOutputs(m, y);
      HWY_UNROLL(8)
      for (int j = 0; j < kOutputs; ++j) hn::Store(y[j], d, half[vector][j][column]);
    }
  }
}

template <int kPoints, int kOutputs>
void OutputRows(const WinogradOutput& out, HalfDone& half) {
  const Floats d;
  const Vector low = hn::Set(d, out.to.bounds.low), high = hn::Set(d, out.to.bounds.high);
  const int64_t channels = out.channels, width = out.width;
  for (int64_t row = 0; row < out.height; ++row) {
    const Destination to = out.to.At(row * out.map_width, 0);
    for (int64_t c = 0, vector = 0; c < channels; c += kLanes, ++vector) {
      const Vector bias = out.bias != nullptr ? hn::Load(d, out.bias + c) : hn::Zero(d);
      auto& line = half[vector][row];
      Vector m[kPoints], y[kOutputs];
      HWY_UNROLL(8)
      for (int i = 0; i < kPoints; ++i) m[i] = hn::Load(d, line[i]);
      TransformOutputs(m, y);
      if (HWY_LIKELY(c + kLanes <= channels)) {
        HWY_UNROLL(8)
        for (int j = 0; j < kOutputs; ++j) {
          if (j >= width) break;
          Finish<false>(Add(y[j], bias), to.addend, j * to.addend_stride + c, low, high,
                        to.y + j * to.stride + c, kLanes);
        }
      } else {
        HWY_UNROLL(8)
        for (int j = 0; j < kOutputs; ++j) hn::Store(Add(y[j], bias), d, line[j]);
        for (int j = 0; j < width; ++j)
          FinishEdge(line[j], out.to, row * out.map_width + j, c, channels - c);
      }
    }
  }
}

struct OutputPasses {
  void (*columns)(const WinogradOutput&, HalfDone&);
  void (*rows)(const WinogradOutput&, HalfDone&);
};
// By the number of outputs, from 2 on.
template <int kPoints, int... kIndex>
constexpr std::array<OutputPasses, kSide - 2> PassesFor(std::integer_sequence<int, kIndex...>) {
  return {{{OutputColumns<kPoints, kIndex + 2>, OutputRows<kPoints, kIndex + 2>}...}};
}

OutputPasses FindOutputPasses(int points, int outputs) {
  static constexpr std::array kPasses{PassesFor<4>(std::make_integer_sequence<int, 2>()),
                                      PassesFor<6>(std::make_integer_sequence<int, 4>()),
                                      PassesFor<8>(std::make_integer_sequence<int, 6>())};
  if (points == 1) return {OutputColumns<1, 1>, OutputRows<1, 1>};
  return kPasses[points / 2 - 2][outputs - 2];
}

void TransformOutput(const WinogradOutput& out) {
  HWY_ALIGN HalfDone half;
  FindOutputPasses(out.rows, out.tile_height).columns(out, half);
  FindOutputPasses(out.columns, out.tile_width).rows(out, half);
}

bool AnyExceeds(const float* values, int64_t count, float limit) {
  const Floats d;
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector magnitudes = hn::Abs(LoadFirst(d, values + i, count - i));
    if (!hn::AllFalse(d, hn::Gt(magnitudes, hn::Set(d, limit)))) return true;
  }
  return false;
}

constexpr WinogradKernels kEntry{TransformInput, TransformOutput, AnyExceeds};

}  // namespace

const WinogradKernels* WinogradEntry() { return &kEntry; }

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(WinogradEntry);

const WinogradKernels& CurrentWinogradKernels() { return *HWY_DYNAMIC_DISPATCH(WinogradEntry)(); }

}  // namespace doppio::kernels
#endif
