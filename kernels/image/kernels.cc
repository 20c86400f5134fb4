#include "kernels/image/kernels.h"

#include <bit>

#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/image/kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/common/lanes-inl.h"
#include "kernels/common/math-inl.h"
#include "kernels/common/short_copy.h"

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
  // Many short rows are joined into ones of whole vectors, with the tables repeated.
  constexpr int64_t kMostJoined = 2 * kFloatLanes;
  HWY_ALIGN float scales[kMostJoined * kFloatLanes], biases[kMostJoined * kFloatLanes];
  if (channels < kMostJoined && channels != kFloatLanes &&
      std::ssize(y) >= 8 * kFloatLanes * channels) {
    for (int64_t i = 0; i < kFloatLanes; ++i) {
      ShortCopy(scale, channels * sizeof(float), scales + i * channels);
      ShortCopy(bias, channels * sizeof(float), biases + i * channels);
    }
    scale = scales, bias = biases, channels *= kFloatLanes;
  }
  const FloatVector floor = Splat(affine.floor);
  float* to = y.data();
  for (int64_t left = std::ssize(y); left > 0; left -= channels) {
    const int64_t count = std::min(channels, left);
    ForVectors(count, [=](int64_t i, auto lanes) HWY_ATTR {
      const auto sum = hn::MulAdd(lanes.Load(x + i), lanes.Load(scale + i), lanes.Load(bias + i));
      lanes.Store(AtLeast(floor, sum), to + i);
    });
    to += count, x += count;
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

void BlendRows(std::span<const float> x, int64_t width, std::span<const int32_t> index,
               int32_t first, const float* t, float* y) {
  for (const int32_t row : index) {
    const float* const a = x.data() + (row - first) * width;
    const float* const b = a + width == x.data() + x.size() ? a : a + width;
    const FloatVector share = Splat(*t++);
    ForVectors(width, [=](int64_t i, auto lanes) HWY_ATTR {
      lanes.Store(Between(lanes.Load(a + i), lanes.Load(b + i), share), y + i);
    });
    y += width;
  }
}

void BlendNeighbours(std::span<const float> x, int64_t width, std::span<const int32_t> index,
                     const float* t, float* y) {
  const auto last = static_cast<int32_t>(width - 1);
  const int64_t count = std::ssize(index);
  ForVectors(count, [=](int64_t i, auto lanes) HWY_ATTR {
    // An enlarged row finds all that a vector needs in one vector of the input.
    const int32_t base = index[i];
    const bool close = index[std::min(i + kFloatLanes, count) - 1] + 1 - base < kFloatLanes;
    const auto left =
        hn::Max(hn::Sub(lanes.Load(index.data() + i), hn::Set(kIntTag, base)), hn::Zero(kIntTag));
    const auto right = hn::Min(hn::Add(left, hn::Set(kIntTag, 1)), hn::Set(kIntTag, last - base));
    const FloatVector share = lanes.Load(t + i);
    for (int64_t from = base, to = i; from < std::ssize(x); from += width, to += count) {
      const float* const row = x.data() + from;
      const FloatVector nearby = LoadFirst(kFloatTag, row, std::ssize(x) - from);
      const auto pick = [&](auto at) HWY_ATTR {
        return close ? hn::TableLookupLanes(nearby, hn::IndicesFromVec(kFloatTag, at))
                     : hn::GatherIndex(kFloatTag, row, at);
      };
      lanes.Store(Between(pick(left), pick(right), share), y + to);
    }
  });
}

void PowerOfMagnitudes(const float* x, float exponent, std::span<float> y) {
  const auto power = [exponent](auto d, auto v) HWY_ATTR {
    if (exponent == 2) return hn::Mul(v, v);
    v = hn::Abs(v);
    if (exponent == 1) return v;
    return exponent == 0.5f ? hn::Sqrt(v) : Exp(d, hn::Mul(Log(d, v), Splat(exponent)));
  };
  Map(y, Stores::kCached, power, x);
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
    const auto bytes = LoadFirst(kByteTag, pixels + 4 * i, 4 * (std::ssize(y) - i));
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
    StoreFirst(hn::BitCast(kByteTag, packed), kByteTag, pixels.data() + 4 * i, 4 * (size - i));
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
HWY_EXPORT(BlendRows);
HWY_EXPORT(BlendNeighbours);
HWY_EXPORT(PowerOfMagnitudes);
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
void BlendRows(std::span<const float> x, int64_t width, std::span<const int32_t> index,
               int32_t first, const float* t, float* y) {
  HWY_DYNAMIC_DISPATCH(BlendRows)(x, width, index, first, t, y);
}
void BlendNeighbours(std::span<const float> x, int64_t width, std::span<const int32_t> index,
                     const float* t, float* y) {
  HWY_DYNAMIC_DISPATCH(BlendNeighbours)(x, width, index, t, y);
}
void PowerOfMagnitudes(const float* x, float exponent, std::span<float> y) {
  HWY_DYNAMIC_DISPATCH(PowerOfMagnitudes)(x, exponent, y);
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
