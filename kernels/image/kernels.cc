#include "kernels/image/kernels.h"

#include <bit>

#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/image/kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/common/lanes-inl.h"
#include "kernels/common/math-inl.h"
#include "kernels/common/row_loop-inl.h"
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

// x^-0.75 for x >= 1e-30 or NaN. With q near x^-0.25 and e = 1 - x * q^4, that is
// q^3 * (1 - e)^-0.75, and four terms of the series suffice even for NEON's rough estimates.
HWY_INLINE FloatVector ToMinusThreeQuarters(FloatVector x) {
  const FloatVector root = hn::ApproximateReciprocalSqrt(x);
  const FloatVector q = hn::Mul(root, hn::ApproximateReciprocalSqrt(root)), square = hn::Mul(q, q);
  const FloatVector e = hn::NegMulAdd(hn::Mul(x, square), square, Splat(1));
  const FloatVector series = Polynomial(kFloatTag, e, 1.0F, 0.75F, 0.65625F, 0.6015625F);
  return hn::IfThenZeroElse(hn::IsInf(x), hn::Mul(hn::Mul(square, q), series));
}

}  // namespace

void AffineColumns(const float* x, const ChannelAffineMap& affine, int64_t channels,
                   std::span<float> y) {
  const float *scale = affine.scale, *bias = affine.bias, *centre = affine.centre;
  // Many short rows are joined into ones of whole vectors, with the tables repeated.
  constexpr int64_t kMostJoined = 2 * kFloatLanes;
  HWY_ALIGN float tables[3][kMostJoined * kFloatLanes];
  if (channels < kMostJoined && channels != kFloatLanes &&
      std::ssize(y) >= 8 * kFloatLanes * channels) {
    const auto repeated = [channels](const float* table, float* to) {
      for (int64_t i = 0; i < kFloatLanes; ++i)
        ShortCopy(table, channels * sizeof(float), to + i * channels);
      return to;
    };
    scale = repeated(scale, tables[0]), bias = repeated(bias, tables[1]);
    if (centre != nullptr) centre = repeated(centre, tables[2]);
    channels *= kFloatLanes;
  }
  const FloatVector floor = Splat(affine.floor);
  float* to = y.data();
  for (int64_t left = std::ssize(y); left > 0; left -= channels) {
    const int64_t count = std::min(channels, left);
    ForVectors(count, [=](int64_t i, auto lanes) HWY_ATTR {
      FloatVector v = lanes.Load(x + i);
      if (centre != nullptr) v = hn::Sub(v, lanes.Load(centre + i));
      const auto sum = hn::MulAdd(v, lanes.Load(scale + i), lanes.Load(bias + i));
      lanes.Store(AtLeast(floor, sum), to + i);
    });
    to += count, x += count;
  }
}

void AffineRows(const float* x, const ChannelAffineMap& affine, int64_t size, std::span<float> y) {
  const FloatVector floor = Splat(affine.floor);
  for (int64_t row = 0; row * size < std::ssize(y); ++row, x += size) {
    const FloatVector scale = Splat(affine.scale[row]), bias = Splat(affine.bias[row]);
    const FloatVector centre = Splat(affine.centre != nullptr ? affine.centre[row] : 0);
    float* to = y.data() + row * size;
    ForVectors(size, [&](int64_t i, auto lanes) HWY_ATTR {
      lanes.Store(AtLeast(floor, hn::MulAdd(hn::Sub(lanes.Load(x + i), centre), scale, bias)),
                  to + i);
    });
  }
}

void ColumnMoments(const float* x, int64_t rows, int64_t stride, int64_t columns, Moments moments) {
  const FloatVector count = Splat(static_cast<float>(rows));
  ForVectors(columns, [&](int64_t i, auto lanes) HWY_ATTR {
    const FloatVector pivot = FiniteOrZero(lanes.Load(x + i));
    const auto value = [&](int64_t row)
                           HWY_ATTR { return hn::Sub(lanes.Load(x + row * stride + i), pivot); };
    const FloatVector offset = hn::Div(FoldVectors<Summing>(rows, value), count);
    const auto square = [&](int64_t row)
                            HWY_ATTR { return Squared()(hn::Sub(value(row), offset)); };
    lanes.Store(pivot, moments.pivots + i);
    lanes.Store(offset, moments.offsets + i);
    lanes.Store(hn::Div(FoldVectors<Summing>(rows, square), count), moments.variances + i);
  });
}

void RowMoments(const float* x, int64_t rows, int64_t size, Moments moments) {
  WithVectorFor<float>(size, [&](auto d) HWY_ATTR {
    for (int64_t i = 0; i < rows; ++i, x += size) {
      const auto pivot = FiniteOrZero(hn::Set(d, *x));
      const auto value = [&](auto v) HWY_ATTR { return hn::Sub(v, pivot); };
      const float offset = FoldRow<Summing>(d, size, value, x) / static_cast<float>(size);
      const auto square = [&](auto v)
                              HWY_ATTR { return Squared()(hn::Sub(value(v), hn::Set(d, offset))); };
      moments.pivots[i] = hn::GetLane(pivot);
      moments.offsets[i] = offset;
      moments.variances[i] = FoldRow<Summing>(d, size, square, x) / static_cast<float>(size);
    }
  });
}

void NormalizeResponse(const float* x, const float* window, const Response& response, float* scale,
                       std::span<float> y) {
  const bool usual = response.beta == 0.75F && response.bias >= 1e-30F && response.alpha >= 0;
  ForVectors(std::ssize(y), [&, r = response](int64_t i, auto lanes) HWY_ATTR {
    FloatVector squares = Splat(0);
    for (int64_t tap = 0; tap < r.taps; ++tap) {
      const FloatVector value = lanes.Load(window + tap * r.step + i);
      squares = hn::MulAdd(value, value, squares);
    }
    const FloatVector base = hn::MulAdd(squares, Splat(r.alpha), Splat(r.bias));
    if (scale != nullptr) lanes.Store(base, scale + i);
    const FloatVector power = usual ? ToMinusThreeQuarters(base)
                                    : Exp(kFloatTag, hn::Mul(Log(kFloatTag, base), Splat(-r.beta)));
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
void ColumnMoments(const float* x, int64_t rows, int64_t stride, int64_t columns, Moments moments) {
  HWY_DYNAMIC_DISPATCH(ColumnMoments)(x, rows, stride, columns, moments);
}
void RowMoments(const float* x, int64_t rows, int64_t size, Moments moments) {
  HWY_DYNAMIC_DISPATCH(RowMoments)(x, rows, size, moments);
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
