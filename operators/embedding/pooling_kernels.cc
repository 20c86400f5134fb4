#include "doppio/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operators/embedding/pooling_kernels.cc"
#include <hwy/foreach_target.h>

#include <bit>
#include <utility>

#include "operators/common/half-inl.h"
#include "operators/embedding/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

static_assert(std::endian::native == std::endian::little, "indices are read by their low word");

using DF = hn::ScalableTag<float>;
using VF = hn::Vec<DF>;
constexpr size_t kLanes = hn::MaxLanes(DF());
// The sums of one pass over a bag stay in this many registers.
constexpr size_t kMostSums = 8;

template <class T>
HWY_INLINE T Read(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// How one vector of a row's units is added to kFields vectors of sums.
template <Encoding kEncoding>
struct Decoder {
  static constexpr bool kCoded = kEncoding != Encoding::kFloat && kEncoding != Encoding::kHalf;
  static constexpr size_t kFields =
      kEncoding == Encoding::k4Bit ? 2 : (kEncoding == Encoding::k2Bit ? 4 : 1);
  static constexpr int kBits = 8 / static_cast<int>(kFields);
  static constexpr size_t kTrailerBytes = kFields == 1 ? 8 : 4;
  using Unit =
      std::conditional_t<kCoded, uint8_t,
                         std::conditional_t<kEncoding == Encoding::kHalf, uint16_t, float>>;
  using Units = hn::Rebind<Unit, DF>;

  // The scale in the even lanes and the bias in the odd ones.
  static HWY_INLINE VF ScaleAndBias(const uint8_t* from) {
    if constexpr (kFields == 1) {
      return hn::BitCast(DF(), hn::Set(hn::Repartition<double, DF>(), Read<double>(from)));
    } else {
      const hn::Rebind<uint16_t, DF> du;
      const auto pairs = hn::Set(hn::Repartition<uint32_t, decltype(du)>(), Read<uint32_t>(from));
      return FromHalfBits(DF(), hn::BitCast(du, pairs));
    }
  }

  static HWY_INLINE void Add(hn::Vec<Units> units, VF factor, VF* sums) {
    if constexpr (kEncoding == Encoding::kFloat) {
      sums[0] = hn::MulAdd(units, factor, sums[0]);
    } else if constexpr (kEncoding == Encoding::kHalf) {
      sums[0] = hn::MulAdd(FromHalfBits(DF(), units), factor, sums[0]);
    } else {
      // Codes are masked but not shifted down: Store makes up for that once per bag.
      const hn::RebindToSigned<DF> di;
      const auto bytes = hn::PromoteTo(di, units);
      HWY_UNROLL(4)
      for (size_t f = 0; f < kFields; ++f) {
        const auto mask = hn::Set(di, ((1 << kBits) - 1) << (f * kBits));
        const VF codes = hn::ConvertTo(DF(), kFields == 1 ? bytes : hn::And(bytes, mask));
        sums[f] = hn::MulAdd(codes, factor, sums[f]);
      }
    }
  }

  static HWY_INLINE void Store(const VF* sums, VF bias, VF factor, float* to) {
    const DF d;
    const auto field = [&](size_t f) HWY_ATTR {
      if constexpr (!kCoded) return hn::Mul(sums[f], factor);
      const VF shift = hn::Set(d, 1 / static_cast<float>(1 << (f * kBits)));
      return hn::Mul(hn::MulAdd(sums[f], shift, bias), factor);
    };
    if constexpr (kFields == 1) {
      hn::StoreU(field(0), d, to);
    } else if constexpr (kFields == 2) {
      hn::StoreInterleaved2(field(0), field(1), d, to);
    } else {
      hn::StoreInterleaved4(field(0), field(1), field(2), field(3), d, to);
    }
  }
};

// How rows are requested before they are needed.
struct Lookahead {
  size_t rows = 0;
  size_t until = 0;  // The first lookup that has no other so far ahead.
};

// Pools the units [first, first + count) of each row, which take kVectors vectors. The last vector
// ends where they end, overlapping the one before. kVectors 0 stands for a part of one vector.
template <Encoding kEncoding, size_t kVectors>
void PoolColumns(const BagPooling& pooling, Lookahead ahead, Range bags, size_t first,
                 size_t count) {
  using Row = Decoder<kEncoding>;
  using Unit = typename Row::Unit;
  constexpr size_t kLoads = std::max<size_t>(kVectors, 1);
  constexpr size_t kSums = kLoads * Row::kFields;
  constexpr size_t kVectorBytes = kLanes * sizeof(Unit);
  // So few sums would wait for their own last multiply-add, so two sets of them take turns.
  constexpr bool kTwoSets = kSums <= 2;
  const DF d;
  const typename Row::Units du;
  const size_t last = kVectors > 0 ? count - kLanes : 0;
  const uint8_t* const rows = pooling.table.rows + first * sizeof(Unit);
  const uint8_t* const scales = pooling.table.scales;
  const size_t row_stride = pooling.table.row_stride, scale_stride = pooling.table.scale_stride;
  const size_t step = pooling.indices.item_bytes;
  const uint8_t* const indices = pooling.indices.data;
  const uint8_t* const prefetch_end = indices + ahead.until * step;
  const size_t prefetch_offset = ahead.rows * step;
  const bool whole_rows = !pooling.cached;
  static constexpr float kOne = 1;
  const size_t weight_step = pooling.weights != nullptr ? 1 : 0;

  for (int64_t bag = bags.begin; bag < bags.end; ++bag) {
    const size_t begin = pooling.offsets[bag], end = pooling.offsets[bag + 1];
    const float* weight =
        weight_step == 0 ? &kOne : pooling.weights + (pooling.positional ? 0 : begin);
    VF sums[kSums], other_sums[kSums];
    HWY_UNROLL(8)
    for (size_t i = 0; i < kSums; ++i) sums[i] = other_sums[i] = hn::Zero(d);
    VF bias = hn::Zero(d);

    const uint8_t* const stop = indices + end * step;
    for (const uint8_t* at = indices + begin * step; at != stop;
         at += step, weight += weight_step) {
      if (HWY_LIKELY(at < prefetch_end)) {
        const size_t index = Read<uint32_t>(at + prefetch_offset);
        const uint8_t* row = rows + index * row_stride;
        hwy::Prefetch(row);
        hwy::Prefetch(Row::kCoded ? scales + index * scale_stride + Row::kTrailerBytes - 1
                                  : row + count * sizeof(Unit) - 1);
        if (whole_rows) {
          HWY_UNROLL(8)
          for (size_t line = kLineBytes; line < kLoads * kVectorBytes; line += kLineBytes) {
            hwy::Prefetch(row + line);
          }
        }
      }
      const size_t index = Read<uint32_t>(at);
      const Unit* row = reinterpret_cast<const Unit*>(rows + index * row_stride);
      VF factor = hn::Set(d, *weight);
      if constexpr (Row::kCoded) {
        const VF pair = hn::Mul(Row::ScaleAndBias(scales + index * scale_stride), factor);
        bias = hn::Add(bias, pair);
        factor = hn::DupEven(pair);
      }
      if constexpr (kVectors == 0) Row::Add(LoadFirst(du, row, count), factor, sums);
      HWY_UNROLL(8)
      for (size_t v = 0; v != kVectors; ++v) {
        Row::Add(hn::LoadU(du, row + (v + 1 < kVectors ? v * kLanes : last)), factor,
                 sums + v * Row::kFields);
      }
      if constexpr (kTwoSets) {
        HWY_UNROLL(2)
        for (size_t i = 0; i < kSums; ++i) std::swap(sums[i], other_sums[i]);
      }
    }
    if constexpr (kTwoSets) {
      HWY_UNROLL(2)
      for (size_t i = 0; i < kSums; ++i) sums[i] = hn::Add(sums[i], other_sums[i]);
    }

    bias = hn::DupOdd(bias);
    const VF factor =
        hn::Set(d, pooling.mean && end > begin ? 1 / static_cast<float>(end - begin) : 1.0f);
    float* to = pooling.sums + bag * pooling.sum_stride + first * Row::kFields;
    if constexpr (kVectors == 0) {
      HWY_ALIGN float values[kLanes * Row::kFields];
      Row::Store(sums, bias, factor, values);
      for (size_t i = 0; i < count * Row::kFields; i += kLanes) {
        StoreFirst(hn::Load(d, values + i), d, to + i, std::min(kLanes, count * Row::kFields - i));
      }
    }
    HWY_UNROLL(8)
    for (size_t v = 0; v != kVectors; ++v) {
      Row::Store(sums + v * Row::kFields, bias, factor,
                 to + (v + 1 < kVectors ? v * kLanes : last) * Row::kFields);
    }
  }
}

template <Encoding kEncoding, size_t... kVectors>
HWY_INLINE void PoolRows(const BagPooling& pooling, Lookahead ahead, Range bags,
                         std::index_sequence<kVectors...>) {
  using Pass = void (*)(const BagPooling&, Lookahead, Range, size_t, size_t);
  static constexpr Pass kPasses[] = {PoolColumns<kEncoding, kVectors>...};
  const auto pass = [&](Range some, size_t first, size_t count) {
    kPasses[count < kLanes ? 0 : (count + kLanes - 1) / kLanes](pooling, ahead, some, first, count);
  };
  constexpr size_t kMostUnits = (sizeof...(kVectors) - 1) * kLanes;
  const size_t units = pooling.table.units;
  if (units <= kMostUnits) return pass(bags, 0, units);

  // Wide rows take several passes, over few enough bags that shared lines are still in the cache.
  constexpr int64_t kBagsPerRound = 4;
  for (int64_t bag = bags.begin; bag < bags.end; bag += kBagsPerRound) {
    for (size_t first = 0; first < units; first += kMostUnits) {
      const size_t count = std::clamp(units - first, kLanes, kMostUnits);
      pass({bag, std::min(bag + kBagsPerRound, bags.end)}, std::min(first, units - count), count);
    }
  }
}

template <Encoding kEncoding>
void PoolRows(const BagPooling& pooling, Lookahead ahead, Range bags) {
  constexpr size_t kMostVectors = kMostSums / Decoder<kEncoding>::kFields;
  PoolRows<kEncoding>(pooling, ahead, bags, std::make_index_sequence<kMostVectors + 1>());
}

// Checks words of 32 bits against limits: the last row for an index's low word, 0 for its high one.
HWY_INLINE bool AllBelow(const Indices& indices, size_t begin, size_t end, int64_t row_count) {
  if (begin == end) return true;
  if (row_count == 0) return false;
  const hn::ScalableTag<uint32_t> d;
  const auto* words = reinterpret_cast<const uint32_t*>(indices.data + begin * indices.item_bytes);
  const size_t count = (end - begin) * indices.item_bytes / sizeof(uint32_t);
  auto limit = hn::Set(d, static_cast<uint32_t>(row_count - 1));
  if (indices.item_bytes == sizeof(int64_t)) limit = hn::OddEven(hn::Zero(d), limit);
  if (count < kLanes) return hn::AllFalse(d, hn::Gt(LoadFirst(d, words, count), limit));
  auto most = hn::LoadU(d, words + count - kLanes);
  for (size_t i = 0; i + kLanes < count; i += kLanes) most = hn::Max(most, hn::LoadU(d, words + i));
  return hn::AllFalse(d, hn::Gt(most, limit));
}

// A cached table of floats gains from a hint of its rows' ends, while one of codes is bound by
// arithmetic. For any other, enough lines must be on their way to cover the latency of memory, but
// filling that pipeline is worth only a small share of the lookups. The numbers come from the
// benchmarks embedding/* and dlrm/*.
HWY_INLINE Lookahead StartPrefetching(const BagPooling& pooling, size_t begin, size_t end) {
  constexpr size_t kLeastRows = 16, kMostLines = 256, kShare = 64;
  const Table& table = pooling.table;
  if (pooling.cached && table.scale_stride != 0) return {};
  const size_t row_bytes = std::min(table.row_stride, kMostSums * kLanes * sizeof(float));
  size_t rows = std::min(kLeastRows, end - begin);
  if (!pooling.cached && (end - begin) / kShare > rows) {
    rows = std::min((end - begin) / kShare, kMostLines / (row_bytes / kLineBytes + 1));
  }
  for (size_t i = begin; !pooling.cached && i < begin + rows; ++i) {
    const size_t index = Read<uint32_t>(pooling.indices.data + i * pooling.indices.item_bytes);
    const uint8_t* row = table.rows + index * table.row_stride;
    for (size_t line = 0; line < row_bytes; line += kLineBytes) hwy::Prefetch(row + line);
    hwy::Prefetch(row + row_bytes - 1);
  }
  return {rows, end - rows};
}

bool PoolBags(const BagPooling& pooling, int64_t row_count, Range bags) {
  const size_t begin = pooling.offsets[bags.begin], end = pooling.offsets[bags.end];
  if (!AllBelow(pooling.indices, begin, end, row_count)) return false;
  const Lookahead ahead = StartPrefetching(pooling, begin, end);
  static constexpr void (*kByEncoding[])(const BagPooling&, Lookahead, Range) = {
      PoolRows<Encoding::kFloat>, PoolRows<Encoding::kHalf>, PoolRows<Encoding::k8Bit>,
      PoolRows<Encoding::k4Bit>, PoolRows<Encoding::k2Bit>};
  kByEncoding[static_cast<size_t>(pooling.table.encoding)](pooling, ahead, bags);
  return true;
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(PoolBags);
bool PoolBags(const BagPooling& pooling, int64_t row_count, Range bags) {
  return HWY_DYNAMIC_DISPATCH(PoolBags)(pooling, row_count, bags);
}

}  // namespace doppio::kernels
#endif
