#include "kernels/detection/kernels.h"

#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detection/kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/common/lanes-inl.h"
#include "kernels/common/row_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE FloatVector ForEachBox(float a, float b, float c, float d) {
  HWY_ALIGN const float values[] = {a, b, c, d};
  return hn::LoadDup128(kFloatTag, values);
}

template <class Lanes>
HWY_INLINE FloatVector Overlap(const Box& box, float area, const BoxTable& table, int64_t i,
                               Lanes lanes) {
  const auto row = [&](int k) HWY_ATTR { return lanes.Load(table.rows + k * table.pitch + i); };
  const auto shared = [&](float low, float high, int k) HWY_ATTR {
    const FloatVector length =
        hn::Sub(AtMost(Splat(high), row(k + 2)), AtLeast(Splat(low), row(k)));
    return AtLeast(Splat(0), hn::Add(length, Splat(table.margin)));
  };
  const FloatVector common = hn::Mul(shared(box.x1, box.x2, 0), shared(box.y1, box.y2, 1));
  return hn::Div(common, hn::Sub(hn::Add(Splat(area), row(4)), common));
}

// `load(lanes, address)` gives floats, and `store(lanes, floats, address)` takes them.
template <class T, class Load, class Store>
HWY_INLINE void SampleBins(const T* x, const Region& region, const Load& load, const Store& store,
                           T* y) {
  const int64_t channels = region.channels;
  for (int64_t h = 0; h < region.rows.count(); ++h) {
    for (int64_t w = 0; w < region.columns.count(); ++w, y += channels) {
      const std::span<const Tap> rows = region.rows[h], columns = region.columns[w];
      // A large bin is added up row by row, so that its sum does not drift.
      const bool by_rows = rows.size() * columns.size() > size_t{kLongestChain};
      ForVectors<4>(channels, [&](int64_t i, auto lanes) HWY_ATTR {
        constexpr int kVectors = decltype(lanes)::kVectors;
        FloatVector sums[kVectors], earlier[kVectors];
        HWY_UNROLL(4)
        for (int v = 0; v < kVectors; ++v) sums[v] = earlier[v] = Splat(0);
        for (const Tap& row : rows) {
          HWY_UNROLL(4)
          for (int v = 0; v < kVectors; ++v) {
            if (by_rows) earlier[v] = hn::Add(earlier[v], sums[v]), sums[v] = Splat(0);
          }
          for (const Tap& column : columns) {
            const T* pixel = x + (row.index * region.width + column.index) * channels + i;
            const FloatVector weight = Splat(row.weight * column.weight);
            HWY_UNROLL(4)
            for (int v = 0; v < kVectors; ++v) {
              sums[v] = hn::MulAdd(load(lanes, pixel + v * kFloatLanes), weight, sums[v]);
            }
          }
        }
        HWY_UNROLL(4)
        for (int v = 0; v < kVectors; ++v)
          store(lanes, hn::Add(earlier[v], sums[v]), y + i + v * kFloatLanes);
      });
    }
  }
}

}  // namespace

// Each block of four lanes holds one box: the shifts in its lower half, the stretches in its upper.
void DecodeBoxes(const Box& box, const BoxCoding& coding, const float* deltas, std::span<float> y) {
  const float margin = coding.margin;
  const float width = box.x2 - box.x1 + margin, height = box.y2 - box.y1 + margin;
  const FloatVector size = ForEachBox(width, height, width, height);
  const FloatVector center = ForEachBox(box.x1 + width / 2, box.y1 + height / 2, 0, 0);
  const auto& [wx, wy, ww, wh] = coding.weights;
  const FloatVector weights = ForEachBox(wx, wy, ww, wh);
  const float right = coding.width - margin, bottom = coding.height - margin;
  const FloatVector limit = ForEachBox(right, bottom, right, bottom);
  const auto lower = hn::Gt(ForEachBox(1, 1, 0, 0), Splat(0));
  ForVectors(std::ssize(y), [&](int64_t i, auto lanes) HWY_ATTR {
    const FloatVector delta = hn::Div(lanes.Load(deltas + i), weights);
    const FloatVector moved = hn::Add(hn::Mul(delta, size), center);
    const FloatVector stretch = ExpOfBounded(kFloatTag, AtMost(Splat(kLongestStretch), delta));
    const FloatVector half = hn::Mul(hn::Mul(stretch, size), Splat(0.5F));
    const FloatVector corners =
        hn::IfThenElse(lower, hn::Sub(moved, hn::Shuffle1032(half)),
                       hn::Sub(hn::Add(hn::Shuffle1032(moved), half), Splat(margin)));
    lanes.Store(hn::Mul(AtLeast(Splat(0), AtMost(limit, corners)), Splat(coding.scale)),
                y.data() + i);
  });
}

bool OverlapsAny(const Box& box, float area, const BoxTable& table, float limit) {
  int64_t i = 0;
  for (; i + kFloatLanes <= table.count; i += kFloatLanes) {
    const auto apart = hn::Le(Overlap(box, area, table, i, WholeVectors<1>()), Splat(limit));
    if (!hn::AllTrue(kFloatTag, apart)) return true;
  }
  const auto rest = static_cast<size_t>(table.count - i);
  const auto apart = hn::Le(Overlap(box, area, table, i, PartialVector{rest}), Splat(limit));
  return !hn::AllFalse(kFloatTag, hn::AndNot(apart, hn::FirstN(kFloatTag, rest)));
}

void Overlaps(const Box& box, float area, const BoxTable& table, float* y) {
  ForVectors(table.count, [&](int64_t i, auto lanes) HWY_ATTR {
    lanes.Store(Overlap(box, area, table, i, lanes), y + i);
  });
}

float SumOfExponentials(std::span<const float> x, float offset) {
  const auto powers = [&](size_t vector) HWY_ATTR {
    const size_t first = vector * kFloatLanes,
                 count = std::min<size_t>(kFloatLanes, x.size() - first);
    const FloatVector v = hn::Sub(LoadFirst(kFloatTag, &x[first], count), Splat(offset));
    return hn::IfThenElseZero(hn::FirstN(kFloatTag, count), Exp(kFloatTag, v));
  };
  if (x.empty()) return 0;
  return Summing::Across(kFloatTag, FoldVectors<Summing>((x.size() - 1) / kFloatLanes + 1, powers));
}

void SampleInterleaved(const float* x, const Region& region, float* y) {
  SampleBins(
      x, region, [](auto lanes, const float* from) HWY_ATTR { return lanes.Load(from); },
      [](auto lanes, FloatVector sum, float* to) HWY_ATTR { lanes.Store(sum, to); }, y);
}

void SampleQuantized(const uint8_t* x, const Quantization& from, const Region& region,
                     const Quantization& to, uint8_t* y) {
  const hn::ScalableTag<int32_t> ints;
  const auto input_zero = hn::Set(ints, from.zero_point());
  const auto output_zero = hn::Set(ints, to.zero_point());
  const FloatVector ratio = Splat(std::min(from.scale() / to.scale(), 0x1p20F));
  const auto load = [&](auto lanes, const uint8_t* at) HWY_ATTR {
    return hn::ConvertTo(kFloatTag, hn::Sub(hn::PromoteTo(ints, lanes.Load(at)), input_zero));
  };
  const auto store = [&](auto lanes, FloatVector sum, uint8_t* at) HWY_ATTR {
    const auto level = hn::Add(hn::NearestInt(hn::Mul(sum, ratio)), output_zero);
    const auto byte = hn::Min(hn::Max(level, hn::Zero(ints)), hn::Set(ints, 255));
    lanes.Store(hn::DemoteTo(hn::Rebind<uint8_t, decltype(ints)>(), byte), at);
  };
  SampleBins(x, region, load, store, y);
}

// Mixes rows over the region's whole width first, which leaves a few products for each output.
void SamplePlanar(const float* x, const Region& region, float* lines, float* y) {
  const std::span<const Tap> all(region.columns.taps, region.columns.starts.back());
  const int64_t left = all.empty() ? 0 : all.front().index;
  const int64_t count = all.empty() ? 0 : std::ranges::max(all, {}, &Tap::index).index + 1 - left;
  for (int64_t c = 0; c < region.channels; ++c, x += region.height * region.width) {
    for (int64_t h = 0; h < region.rows.count(); ++h) {
      ForVectors(count, [&](int64_t i, auto lanes) HWY_ATTR {
        FloatVector sum = Splat(0);
        for (const Tap& row : region.rows[h]) {
          const FloatVector values = lanes.Load(x + row.index * region.width + left + i);
          sum = hn::MulAdd(values, Splat(row.weight), sum);
        }
        hn::StoreU(sum, kFloatTag, lines + h * (region.width + kLinePadding) + i);
      });
    }
    for (int64_t h = 0; h < region.rows.count(); ++h) {
      const float* mixed = lines + h * (region.width + kLinePadding);
      for (int64_t w = 0; w < region.columns.count(); ++w) {
        float sum = 0;
        for (const Tap& tap : region.columns[w]) sum += mixed[tap.index - left] * tap.weight;
        *y++ = sum;
      }
    }
  }
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(DecodeBoxes);
HWY_EXPORT(OverlapsAny);
HWY_EXPORT(Overlaps);
HWY_EXPORT(SumOfExponentials);
HWY_EXPORT(SampleInterleaved);
HWY_EXPORT(SampleQuantized);
HWY_EXPORT(SamplePlanar);

void DecodeBoxes(const Box& box, const BoxCoding& coding, const float* deltas, std::span<float> y) {
  HWY_DYNAMIC_DISPATCH(DecodeBoxes)(box, coding, deltas, y);
}
bool OverlapsAny(const Box& box, float area, const BoxTable& table, float limit) {
  return HWY_DYNAMIC_DISPATCH(OverlapsAny)(box, area, table, limit);
}
void Overlaps(const Box& box, float area, const BoxTable& table, float* y) {
  HWY_DYNAMIC_DISPATCH(Overlaps)(box, area, table, y);
}
float SumOfExponentials(std::span<const float> x, float offset) {
  return HWY_DYNAMIC_DISPATCH(SumOfExponentials)(x, offset);
}
void SampleInterleaved(const float* x, const Region& region, float* y) {
  HWY_DYNAMIC_DISPATCH(SampleInterleaved)(x, region, y);
}
void SampleQuantized(const uint8_t* x, const Quantization& from, const Region& region,
                     const Quantization& to, uint8_t* y) {
  HWY_DYNAMIC_DISPATCH(SampleQuantized)(x, from, region, to, y);
}
void SamplePlanar(const float* x, const Region& region, float* lines, float* y) {
  HWY_DYNAMIC_DISPATCH(SamplePlanar)(x, region, lines, y);
}

}  // namespace doppio::kernels
#endif
