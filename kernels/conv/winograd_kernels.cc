#include "doppio/detail/simd_targets.h"
#include "kernels/conv/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/winograd_kernels.cc"

#include <hwy/foreach_target.h>

#include "kernels/gemm/bounds-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

using hn::Add;
using hn::Sub;

HWY_INLINE Vector Times(float factor, Vector v) { return hn::Mul(hn::Set(Floats(), factor), v); }
HWY_INLINE Vector TimesPlus(float factor, Vector v, Vector addend) {
  return hn::MulAdd(hn::Set(Floats(), factor), v, addend);
}

// The one-dimensional transforms, told apart by their sizes. F(2, 3) interpolates at 0, 1, -1 and
// infinity, and F(4, 3) at 2 and -2 as well.
struct Weights {
  static HWY_INLINE void Apply(const Vector (&g)[3], Vector (&u)[4]) {
    const Vector ends = Add(g[0], g[2]);
    u[0] = g[0];
    u[1] = Times(0.5f, Add(ends, g[1]));
    u[2] = Times(0.5f, Sub(ends, g[1]));
    u[3] = g[2];
  }
  static HWY_INLINE void Apply(const Vector (&g)[3], Vector (&u)[6]) {
    const Vector ends = Add(g[0], g[2]), weighted_ends = TimesPlus(4, g[2], g[0]);
    u[0] = Times(0.25f, g[0]);
    u[1] = Times(-1.0f / 6, Add(ends, g[1]));
    u[2] = Times(-1.0f / 6, Sub(ends, g[1]));
    u[3] = Times(1.0f / 24, TimesPlus(2, g[1], weighted_ends));
    u[4] = Times(1.0f / 24, TimesPlus(-2, g[1], weighted_ends));
    u[5] = g[2];
  }
};

struct Input {
  static HWY_INLINE void Apply(const Vector (&x)[4], Vector (&v)[4]) {
    v[0] = Sub(x[0], x[2]);
    v[1] = Add(x[1], x[2]);
    v[2] = Sub(x[2], x[1]);
    v[3] = Sub(x[1], x[3]);
  }
  static HWY_INLINE void Apply(const Vector (&x)[6], Vector (&v)[6]) {
    const Vector even1 = TimesPlus(-4, x[2], x[4]), odd1 = TimesPlus(-4, x[1], x[3]);
    const Vector even2 = Sub(x[4], x[2]), odd2 = Sub(x[3], x[1]);
    v[0] = TimesPlus(4, Sub(x[0], x[2]), even2);
    v[1] = Add(even1, odd1);
    v[2] = Sub(even1, odd1);
    v[3] = TimesPlus(2, odd2, even2);
    v[4] = TimesPlus(-2, odd2, even2);
    v[5] = TimesPlus(-4, odd2, Sub(x[5], x[3]));
  }
};

struct Output {
  static HWY_INLINE void Apply(const Vector (&m)[4], Vector (&y)[2]) {
    y[0] = Add(Add(m[0], m[1]), m[2]);
    y[1] = Sub(Sub(m[1], m[2]), m[3]);
  }
  static HWY_INLINE void Apply(const Vector (&m)[6], Vector (&y)[4]) {
    const Vector sum1 = Add(m[1], m[2]), difference1 = Sub(m[1], m[2]);
    const Vector sum2 = Add(m[3], m[4]), difference2 = Sub(m[3], m[4]);
    y[0] = Add(Add(m[0], sum1), sum2);
    y[1] = TimesPlus(2, difference2, difference1);
    y[2] = TimesPlus(4, sum2, sum1);
    y[3] = Add(TimesPlus(8, difference2, difference1), m[5]);
  }
};

// Transforms the columns, then the rows, of a square. `load(i)` gives its i-th vector, and
// `store(row, column, v)` takes the results.
template <class Transform, int kIn, int kOut, class Load, class Store>
HWY_INLINE void TransformSquare(const Load& load, const Store& store) {
  Vector half[kOut][kIn], results[kOut];
  HWY_UNROLL(6)
  for (int column = 0; column < kIn; ++column) {
    Vector values[kIn];
    HWY_UNROLL(6)
    for (int row = 0; row < kIn; ++row) values[row] = load(row * kIn + column);
    Transform::Apply(values, results);
    HWY_UNROLL(6)
    for (int row = 0; row < kOut; ++row) half[row][column] = results[row];
  }
  HWY_UNROLL(6)
  for (int row = 0; row < kOut; ++row) {
    Transform::Apply(half[row], results);
    HWY_UNROLL(6)
    for (int column = 0; column < kOut; ++column) store(row, column, results[column]);
  }
}

// Transforms `size` values from each of the kIn * kIn `sources` into planes.
template <class Transform, int kIn, int kOut>
void TransformToPlanes(const float* const* sources, int64_t size, float* to, int64_t plane_stride) {
  for (int64_t next = 0; next < size; next += kLanes) {
    const int64_t at = std::min(next, size - kLanes);  // The last vector may overlap its neighbour.
    float* plane = to + at;
    TransformSquare<Transform, kIn, kOut>(
        [&](int i) HWY_ATTR { return hn::LoadU(Floats(), sources[i] + at); },
        [&](int row, int column, Vector v) HWY_ATTR {
          if (row + column > 0) plane += plane_stride;
          hn::StoreU(v, Floats(), plane);
        });
  }
}

template <int kTile>
void TransformFromPlanes(const float* from, int64_t plane_stride, const WinogradOutput output) {
  const Floats d;
  const Destination& to = output.to;
  const Vector low = hn::Set(d, to.bounds.low), high = hn::Set(d, to.bounds.high);
  for (int64_t c = 0; c < output.channels; c += kLanes) {
    const Vector bias = output.bias != nullptr ? hn::Load(d, output.bias + c) : hn::Zero(d);
    HWY_ALIGN float tile[kTile][kTile][kLanes];
    TransformSquare<Output, kTile + 2, kTile>(
        [&](int i) HWY_ATTR { return hn::Load(d, from + i * plane_stride + c); },
        [&](int row, int column, Vector v)
            HWY_ATTR { hn::Store(Add(v, bias), d, tile[row][column]); });
    for (int64_t row = 0; row < output.height; ++row) {
      for (int64_t column = 0; column < output.width; ++column) {
        const int64_t pixel = row * output.map_width + column;
        Finish<false>(hn::Load(d, tile[row][column]), to.addend, pixel * to.addend_stride + c, low,
                      high, to.y + pixel * to.stride + c, kLanes);
      }
    }
  }
}

}  // namespace

void TransformWinogradWeights(int tile, const float* from, int64_t size, float* to) {
  const float* taps[9];
  for (int tap = 0; tap < 9; ++tap) taps[tap] = from + tap * size;
  tile == 2 ? TransformToPlanes<Weights, 3, 4>(taps, size, to, size)
            : TransformToPlanes<Weights, 3, 6>(taps, size, to, size);
}

void TransformWinogradInput(int tile, const float* const* pixels, int64_t channels, float* to,
                            int64_t plane_stride) {
  tile == 2 ? TransformToPlanes<Input, 4, 4>(pixels, channels, to, plane_stride)
            : TransformToPlanes<Input, 6, 6>(pixels, channels, to, plane_stride);
}

void TransformWinogradOutput(int tile, const float* from, int64_t plane_stride,
                             const WinogradOutput& output) {
  tile == 2 ? TransformFromPlanes<2>(from, plane_stride, output)
            : TransformFromPlanes<4>(from, plane_stride, output);
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(TransformWinogradWeights);
HWY_EXPORT(TransformWinogradInput);
HWY_EXPORT(TransformWinogradOutput);

void TransformWinogradWeights(int tile, const float* from, int64_t size, float* to) {
  HWY_DYNAMIC_DISPATCH(TransformWinogradWeights)(tile, from, size, to);
}

void TransformWinogradInput(int tile, const float* const* pixels, int64_t channels, float* to,
                            int64_t plane_stride) {
  HWY_DYNAMIC_DISPATCH(TransformWinogradInput)(tile, pixels, channels, to, plane_stride);
}

void TransformWinogradOutput(int tile, const float* from, int64_t plane_stride,
                             const WinogradOutput& output) {
  HWY_DYNAMIC_DISPATCH(TransformWinogradOutput)(tile, from, plane_stride, output);
}

}  // namespace doppio::kernels
#endif
