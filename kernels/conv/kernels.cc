#include "kernels/conv/kernels.h"

#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/kernels.cc"

#include <hwy/foreach_target.h>

#include "kernels/gemm/bounds-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

template <bool kPartial>
HWY_INLINE void SumVector(const float* from, std::span<const int64_t> offsets, const float* bias,
                          int64_t c, int64_t count, const Destination& to) {
  const Floats d;
  Vector sum = bias != nullptr ? LoadLanes<kPartial>(bias + c, count) : hn::Zero(d);
  for (const int64_t offset : offsets) {
    sum = hn::Add(sum, LoadLanes<kPartial>(from + offset + c, count));
  }
  Finish<kPartial>(sum, to.addend, c, hn::Set(d, to.bounds.low), hn::Set(d, to.bounds.high),
                   to.y + c, count);
}

// The channels [begin, end) of kPixels pixels, which share each load of the weights.
template <int kPixels, bool kPartial>
void ConvolvePixels(const DepthwiseRun& run, int64_t pixel, int64_t begin, int64_t end) {
  const Floats d;
  const Destination to = run.to.At(pixel, 0);
  const Vector low = hn::Set(d, to.bounds.low), high = hn::Set(d, to.bounds.high);
  const int64_t step = run.x_step;
  for (int64_t c = begin; c < end; c += kLanes) {
    const float* weights = run.weights + c * run.window_size;
    const Vector bias = run.bias != nullptr ? hn::Load(d, run.bias + c) : hn::Zero(d);
    Vector sums[kPixels];
    HWY_UNROLL(8)
    for (int p = 0; p < kPixels; ++p) sums[p] = bias;
    for (const DepthwiseRun::Tap& tap : run.taps) {
      const Vector weight = hn::Load(d, weights + tap.index * kLanes);
      const float* x = run.x + (tap.offset + pixel * step + c);
      HWY_UNROLL(8)
      for (int p = 0; p < kPixels; ++p) {
        sums[p] = hn::MulAdd(LoadLanes<kPartial>(x + p * step, end - c), weight, sums[p]);
      }
    }
    HWY_UNROLL(8)
    for (int p = 0; p < kPixels; ++p) {
      Finish<kPartial>(sums[p], to.addend, p * to.addend_stride + c, low, high,
                       to.y + p * to.stride + c, end - c);
    }
  }
}

// Slides one vector of channels along a line. The weights stay in registers, and each column of the
// input is loaded once, for all the outputs that it reaches.
template <int kStride, bool kPartial>
HWY_INLINE void SlideWindow(const DepthwiseLine& line, int64_t c) {
  const Floats d;
  const int64_t channels = line.channels, count = channels - c;
  const auto inputs = static_cast<uint64_t>(line.inputs);
  const Destination to = line.to.At(0, c);
  const Vector low = hn::Set(d, to.bounds.low), high = hn::Set(d, to.bounds.high);
  const Vector bias = line.bias != nullptr ? hn::Load(d, line.bias + c) : hn::Zero(d);
  const float* const lines[3] = {line.lines[0] + c, line.lines[1] + c, line.lines[2] + c};
  Vector weights[9], column[3];
  HWY_UNROLL(9)
  for (int tap = 0; tap < 9; ++tap) weights[tap] = hn::Load(d, line.weights + c * 9 + tap * kLanes);

  int64_t x = -line.pad;
  const auto advance = [&]() HWY_ATTR {
    HWY_UNROLL(3)
    for (int i = 0; i < 3; ++i) {
      column[i] = HWY_LIKELY(static_cast<uint64_t>(x) < inputs)
                      ? LoadLanes<kPartial>(lines[i] + x * channels, count)
                      : hn::Zero(d);
    }
    ++x;
  };
  const auto plus_column = [&](Vector sum, int tap) HWY_ATTR {
    HWY_UNROLL(3)
    for (int i = 0; i < 3; ++i) sum = hn::MulAdd(column[i], weights[3 * i + tap], sum);
    return sum;
  };

  // The sums of the windows that have seen one column, and two.
  advance();
  Vector one = plus_column(bias, 0), two = one;
  if constexpr (kStride == 1) {
    advance();
    two = plus_column(one, 1);
    one = plus_column(bias, 0);
  }
  for (int64_t pixel = 0, outputs = line.outputs; pixel < outputs; ++pixel) {
    if constexpr (kStride == 2) {
      advance();
      two = plus_column(one, 1);
    }
    advance();
    Finish<kPartial>(plus_column(two, 2), to.addend, pixel * to.addend_stride, low, high,
                     to.y + pixel * to.stride, count);
    if constexpr (kStride == 1) two = plus_column(one, 1);
    one = plus_column(bias, 0);
  }
}

template <int kStride>
HWY_FLATTEN void SlideWindows(const DepthwiseLine& line) {
  int64_t c = 0;
  for (; c + kLanes <= line.channels; c += kLanes) SlideWindow<kStride, false>(line, c);
  if (c < line.channels) SlideWindow<kStride, true>(line, c);
}

}  // namespace

void ConvolveDepthwiseLine(const DepthwiseLine& line) {
  line.stride == 1 ? SlideWindows<1>(line) : SlideWindows<2>(line);
}

void ScaleRows(const float* from, int64_t from_stride, int64_t rows, int64_t width,
               const float* scale, float* to) {
  const Floats d;
  for (int64_t r = 0; r < rows; ++r) {
    const float* row = from + r * from_stride;
    if (width == 1) to[r] = *row * *scale;
    for (int64_t c = 0; c + kLanes <= width; c += kLanes) {
      hn::StoreU(hn::Mul(hn::LoadU(d, row + c), hn::LoadU(d, scale + c)), d, to + r * width + c);
    }
  }
}

void SumRows(const float* from, int64_t step, std::span<const int64_t> offsets, const float* bias,
             int64_t rows, int64_t size, const Destination& to) {
  for (int64_t r = 0; r < rows; ++r) {
    const float* first = from + r * step;
    const Destination row = to.At(r, 0);
    int64_t c = 0;
    for (; c + kLanes <= size; c += kLanes) SumVector<false>(first, offsets, bias, c, kLanes, row);
    if (c < size) SumVector<true>(first, offsets, bias, c, size - c, row);
  }
}

void ConvolveDepthwiseRun(const DepthwiseRun& run) {
  const int64_t whole = run.channels / kLanes * kLanes;
  int64_t pixel = 0;
  for (; pixel + 8 <= run.pixels; pixel += 8) ConvolvePixels<8, false>(run, pixel, 0, whole);
  for (; pixel + 4 <= run.pixels; pixel += 4) ConvolvePixels<4, false>(run, pixel, 0, whole);
  for (; pixel + 2 <= run.pixels; pixel += 2) ConvolvePixels<2, false>(run, pixel, 0, whole);
  if (pixel < run.pixels) ConvolvePixels<1, false>(run, pixel, 0, whole);
  if (whole == run.channels) return;
  for (pixel = 0; pixel < run.pixels; ++pixel) {
    ConvolvePixels<1, true>(run, pixel, whole, run.channels);
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(ScaleRows);
HWY_EXPORT(SumRows);
HWY_EXPORT(ConvolveDepthwiseRun);
HWY_EXPORT(ConvolveDepthwiseLine);

void ConvolveDepthwiseLine(const DepthwiseLine& line) {
  HWY_DYNAMIC_DISPATCH(ConvolveDepthwiseLine)(line);
}

void ScaleRows(const float* from, int64_t from_stride, int64_t rows, int64_t width,
               const float* scale, float* to) {
  HWY_DYNAMIC_DISPATCH(ScaleRows)(from, from_stride, rows, width, scale, to);
}

void SumRows(const float* from, int64_t step, std::span<const int64_t> offsets, const float* bias,
             int64_t rows, int64_t size, const Destination& to) {
  HWY_DYNAMIC_DISPATCH(SumRows)(from, step, offsets, bias, rows, size, to);
}

void ConvolveDepthwiseRun(const DepthwiseRun& run) {
  HWY_DYNAMIC_DISPATCH(ConvolveDepthwiseRun)(run);
}

}  // namespace doppio::kernels
#endif
