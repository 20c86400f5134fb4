#include "operators/image/kernels.h"

#include <bit>

#include "doppio/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operators/image/kernels.cc"
#include <hwy/foreach_target.h>

#include "operators/common/lanes-inl.h"
#include "operators/common/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

static_assert(std::endian::native == std::endian::little, "a pixel's first byte is its lowest");

constexpr hn::ScalableTag<int32_t> kIntTag;
constexpr hn::ScalableTag<uint8_t> kByteTag;

HWY_INLINE FloatVector Between(FloatVector a, FloatVector b, FloatVector t) {
  return hn::MulAdd(t, b, hn::Mul(hn::Sub(Splat(1), t), a));
}

// The sum of `term(i)` over [0, count), in batches so that rounding errors grow slowly.
template <class F>
HWY_INLINE FloatVector SumOf(int64_t count, const F& term) {
  constexpr int64_t kBatch = 256;
  FloatVector total = Splat(0);
  for (int64_t begin = 0; begin < count; begin += kBatch) {
    const int64_t end = std::min(begin + kBatch, count);
    FloatVector even = Splat(0), odd = Splat(0);
    int64_t i = begin;
    for (; i + 1 < end; i += 2) even = hn::Add(even, term(i)), odd = hn::Add(odd, term(i + 1));
    if (i < end) even = hn::Add(even, term(i));
    total = hn::Add(total, hn::Add(even, odd));
  }
  return total;
}

HWY_INLINE FloatVector SquaredDistance(FloatVector a, FloatVector b) {
  const FloatVector distance = hn::Sub(a, b);
  return hn::Mul(distance, distance);
}

}  // namespace

void AffineColumns(const float* x, const ChannelAffineMap& affine, int64_t channels,
                   std::span<float> y) {
  const float *scale = affine.scale, *bias = affine.bias;
  const FloatVector floor = Splat(affine.floor);
  for (float* to = y.data(); to != y.data() + y.size(); to += channels, x += channels) {
    ForVectors(channels, [=](int64_t i, auto lanes) HWY_ATTR {
      const auto sum = hn::MulAdd(lanes.Load(x + i), lanes.Load(scale + i), lanes.Load(bias + i));
      lanes.Store(AtLeast(floor, sum), to + i);
    });
  }
}

void AffineRows(const float* x, const ChannelAffineMap& affine, int64_t size, std::span<float> y) {
  const FloatVector floor = Splat(affine.floor);
  for (int64_t row = 0; row * size < std::ssize(y); ++row, x += size) {
    const FloatVector scale = Splat(affine.scale[row]), bias = Splat(affine.bias[row]);
    float* to = y.data() + row * size;
    ForVectors(size, [&](int64_t i, auto lanes) HWY_ATTR {
      lanes.Store(AtLeast(floor, hn::MulAdd(lanes.Load(x + i), scale, bias)), to + i);
    });
  }
}

void ColumnMoments(const float* x, int64_t rows, int64_t stride, std::span<float> means,
                   float* variances) {
  const FloatVector count = Splat(static_cast<float>(rows));
  ForVectors(std::ssize(means), [&](int64_t i, auto lanes) HWY_ATTR {
    const auto value = [&](int64_t row) HWY_ATTR { return lanes.Load(x + row * stride + i); };
    const FloatVector mean = hn::Div(SumOf(rows, value), count);
    const auto square = [&](int64_t row) HWY_ATTR { return SquaredDistance(value(row), mean); };
    lanes.Store(mean, means.data() + i);
    lanes.Store(hn::Div(SumOf(rows, square), count), variances + i);
  });
}

void RowMoments(const float* x, int64_t size, std::span<float> means, float* variances) {
  const int64_t whole = size / kFloatLanes;
  const auto rest = static_cast<size_t>(size % kFloatLanes);
  const auto average = [&](const auto& term) HWY_ATTR {
    const FloatVector last = term(LoadFirst(kFloatTag, x + whole * kFloatLanes, rest));
    const FloatVector sum = hn::Add(
        SumOf(whole,
              [&](int64_t i) HWY_ATTR { return term(hn::LoadU(kFloatTag, x + i * kFloatLanes)); }),
        hn::IfThenElseZero(hn::FirstN(kFloatTag, rest), last));
    return hn::GetLane(hn::SumOfLanes(kFloatTag, sum)) / static_cast<float>(size);
  };
  for (float& mean : means) {
    mean = average([](FloatVector v) HWY_ATTR { return v; });
    *variances++ = average([&](FloatVector v) HWY_ATTR { return SquaredDistance(v, Splat(mean)); });
    x += size;
  }
}

void NormalizeResponse(const float* x, const float* window, const Response& response, float* scale,
                       std::span<float> y) {
  ForVectors(std::ssize(y), [&, r = response](int64_t i, auto lanes) HWY_ATTR {
    FloatVector squares = Splat(0);
    for (int64_t tap = 0; tap < r.taps; ++tap) {
      const FloatVector value = lanes.Load(window + tap * r.step + i);
      squares = hn::MulAdd(value, value, squares);
    }
    const FloatVector base = hn::MulAdd(squares, Splat(r.alpha), Splat(r.bias));
    if (scale != nullptr) lanes.Store(base, scale + i);
    const FloatVector power = Exp(kFloatTag, hn::Mul(Log(kFloatTag, base), Splat(-r.beta)));
    lanes.Store(hn::Mul(lanes.Load(x + i), power), y.data() + i);
  });
}

void Blend(const float* a, const float* b, float t, std::span<float> y) {
  ForVectors(std::ssize(y), [&](int64_t i, auto lanes) HWY_ATTR {
    lanes.Store(Between(lanes.Load(a + i), lanes.Load(b + i), Splat(t)), y.data() + i);
  });
}

void BlendNeighbours(const float* x, const int32_t* index, const float* t, std::span<float> y) {
  ForVectors(std::ssize(y), [&](int64_t i, auto lanes) HWY_ATTR {
    const auto at = lanes.Load(index + i);
    lanes.Store(Between(hn::GatherIndex(kFloatTag, x, at), hn::GatherIndex(kFloatTag, x + 1, at),
                        lanes.Load(t + i)),
                y.data() + i);
  });
}

void DoubleRows(std::span<const float> x, int64_t width, float* y) {
  for (const float* row = x.data(); row != x.data() + x.size(); row += width, y += 4 * width) {
    int64_t i = 0;
    for (; i < width && width >= kFloatLanes; i += kFloatLanes) {
      const int64_t first = std::min(i, width - kFloatLanes);  // The last vector overlaps.
      const FloatVector v = hn::LoadU(kFloatTag, row + first);
      hn::StoreInterleaved2(v, v, kFloatTag, y + 2 * first);
      hn::StoreInterleaved2(v, v, kFloatTag, y + 2 * (width + first));
    }
    for (; i < width; ++i) {
      y[2 * i] = y[2 * i + 1] = y[2 * (width + i)] = y[2 * (width + i) + 1] = row[i];
    }
  }
}

void UnpackColor(const uint8_t* pixels, int color, float mean, const float* noise,
                 std::span<float> y) {
  ForVectors(std::ssize(y), [&](int64_t i, auto lanes) HWY_ATTR {
    const int64_t count = std::min(kFloatLanes, std::ssize(y) - i);
    const auto bytes = count == kFloatLanes ? hn::LoadU(kByteTag, pixels + 4 * i)
                                            : LoadFirst(kByteTag, pixels + 4 * i, 4 * count);
    const auto shifted = hn::ShiftRightSame(hn::BitCast(kIntTag, bytes), 8 * color);
    const FloatVector value = hn::ConvertTo(kFloatTag, hn::And(shifted, hn::Set(kIntTag, 255)));
    lanes.Store(hn::Add(hn::Sub(value, Splat(mean)), lanes.Load(noise + i)), y.data() + i);
  });
}

void PackColors(const float* x, int64_t step, const float* means, std::span<uint8_t> pixels) {
  const int64_t size = std::ssize(pixels) / 4;
  ForVectors(size, [&](int64_t i, auto lanes) HWY_ATTR {
    auto packed = hn::Set(kIntTag, 255);
    for (int color = 2; color >= 0; --color) {
      const FloatVector value = hn::Add(lanes.Load(x + color * step + i), Splat(means[color]));
      const auto level = hn::IfThenElseZero(hn::Gt(value, Splat(0)), hn::Min(value, Splat(255)));
      packed = hn::Or(hn::ShiftLeft<8>(packed), hn::ConvertTo(kIntTag, level));
    }
    const auto bytes = hn::BitCast(kByteTag, packed);
    size - i >= kFloatLanes ? hn::StoreU(bytes, kByteTag, pixels.data() + 4 * i)
                            : StoreFirst(bytes, kByteTag, pixels.data() + 4 * i, 4 * (size - i));
  });
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(AffineColumns);
HWY_EXPORT(AffineRows);
HWY_EXPORT(ColumnMoments);
HWY_EXPORT(RowMoments);
HWY_EXPORT(NormalizeResponse);
HWY_EXPORT(Blend);
HWY_EXPORT(BlendNeighbours);
HWY_EXPORT(DoubleRows);
HWY_EXPORT(UnpackColor);
HWY_EXPORT(PackColors);

void AffineColumns(const float* x, const ChannelAffineMap& affine, int64_t channels,
                   std::span<float> y) {
  HWY_DYNAMIC_DISPATCH(AffineColumns)(x, affine, channels, y);
}
void AffineRows(const float* x, const ChannelAffineMap& affine, int64_t size, std::span<float> y) {
  HWY_DYNAMIC_DISPATCH(AffineRows)(x, affine, size, y);
}
void ColumnMoments(const float* x, int64_t rows, int64_t stride, std::span<float> means,
                   float* variances) {
  HWY_DYNAMIC_DISPATCH(ColumnMoments)(x, rows, stride, means, variances);
}
void RowMoments(const float* x, int64_t size, std::span<float> means, float* variances) {
  HWY_DYNAMIC_DISPATCH(RowMoments)(x, size, means, variances);
}
void NormalizeResponse(const float* x, const float* window, const Response& response, float* scale,
                       std::span<float> y) {
  HWY_DYNAMIC_DISPATCH(NormalizeResponse)(x, window, response, scale, y);
}
void Blend(const float* a, const float* b, float t, std::span<float> y) {
  HWY_DYNAMIC_DISPATCH(Blend)(a, b, t, y);
}
void BlendNeighbours(const float* x, const int32_t* index, const float* t, std::span<float> y) {
  HWY_DYNAMIC_DISPATCH(BlendNeighbours)(x, index, t, y);
}
void DoubleRows(std::span<const float> x, int64_t width, float* y) {
  HWY_DYNAMIC_DISPATCH(DoubleRows)(x, width, y);
}
void UnpackColor(const uint8_t* pixels, int color, float mean, const float* noise,
                 std::span<float> y) {
  HWY_DYNAMIC_DISPATCH(UnpackColor)(pixels, color, mean, noise, y);
}
void PackColors(const float* x, int64_t step, const float* means, std::span<uint8_t> pixels) {
  HWY_DYNAMIC_DISPATCH(PackColors)(x, step, means, pixels);
}

}  // namespace doppio::kernels
#endif
