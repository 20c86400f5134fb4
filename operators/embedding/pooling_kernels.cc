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
// Rows are requested this many lookups ahead (benchmarks embedding/*/large and dlrm/batch256).
constexpr size_t kPrefetchRows = 24;
constexpr size_t kLineBytes = 64;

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

// Pools the units [first, first + count) of each row, which take kVectors vectors. The last vector
// ends where they end, overlapping the one before. kVectors 0 stands for a part of one vector.
template <Encoding kEncoding, size_t kVectors>
void PoolColumns(const Pooling& pooling, Range bags, size_t first, size_t count) {
  using Row = Decoder<kEncoding>;
  using Unit = typename Row::Unit;
  constexpr size_t kLoads = std::max<size_t>(kVectors, 1);
  const DF d;
  const typename Row::Units du;
  const size_t last = kVectors > 0 ? count - kLanes : 0;
  const uint8_t* const rows = pooling.table.rows + first * sizeof(Unit);
  const uint8_t* const scales = pooling.table.scales;
  const size_t row_stride = pooling.table.row_stride, scale_stride = pooling.table.scale_stride;
  const size_t step = pooling.indices.item_bytes;
  const uint8_t* const indices = pooling.indices.data;
  const size_t final_index = (pooling.indices.count - 1) * step;
  const bool prefetch = pooling.prefetch;
  static constexpr float kOne = 1;
  const size_t weight_step = pooling.weights != nullptr ? 1 : 0;

  for (int64_t bag = bags.begin; bag < bags.end; ++bag) {
    const size_t begin = pooling.offsets[bag], end = pooling.offsets[bag + 1];
    const float* weight =
        weight_step == 0 ? &kOne : pooling.weights + (pooling.positional ? 0 : begin);
    VF sums[kLoads][Row::kFields];
    HWY_UNROLL(8)
    for (size_t i = 0; i < kLoads * Row::kFields; ++i) {
      sums[i / Row::kFields][i % Row::kFields] = hn::Zero(d);
    }
    VF bias = hn::Zero(d);

    for (size_t at = begin * step; at != end * step; at += step, weight += weight_step) {
      if (prefetch) {
        // That index may belong to bags not checked yet, so the address is formed as an integer.
        const size_t ahead =
            Read<uint32_t>(indices + std::min(at + kPrefetchRows * step, final_index));
        const auto request = [](const uint8_t* base, size_t offset) {
          hwy::Prefetch(reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(base) + offset));
        };
        HWY_UNROLL(8)
        for (size_t line = 0; line < kLoads * kLanes * sizeof(Unit); line += kLineBytes) {
          request(rows, ahead * row_stride + line);
        }
        if constexpr (Row::kCoded) {
          request(scales, ahead * scale_stride + (Row::kFields == 1 ? 7 : 3));
        } else {
          request(rows, ahead * row_stride + count * sizeof(Unit) - 1);
        }
      }
      const size_t index = Read<uint32_t>(indices + at);
      const Unit* row = reinterpret_cast<const Unit*>(rows + index * row_stride);
      VF factor = hn::Set(d, *weight);
      if constexpr (Row::kCoded) {
        const VF pair = hn::Mul(Row::ScaleAndBias(scales + index * scale_stride), factor);
        bias = hn::Add(bias, pair);
        factor = hn::DupEven(pair);
      }
      if constexpr (kVectors == 0) Row::Add(LoadFirst(du, row, count), factor, sums[0]);
      HWY_UNROLL(8)
      for (size_t v = 0; v != kVectors; ++v) {
        Row::Add(hn::LoadU(du, row + (v + 1 < kVectors ? v * kLanes : last)), factor, sums[v]);
      }
    }

    bias = hn::DupOdd(bias);
    const VF factor =
        hn::Set(d, pooling.mean && end > begin ? 1 / static_cast<float>(end - begin) : 1.0f);
    float* to = pooling.sums + bag * pooling.sum_stride + first * Row::kFields;
    if constexpr (kVectors == 0) {
      HWY_ALIGN float values[kLanes * Row::kFields];
      Row::Store(sums[0], bias, factor, values);
      for (size_t i = 0; i < count * Row::kFields; i += kLanes) {
        StoreFirst(hn::Load(d, values + i), d, to + i, std::min(kLanes, count * Row::kFields - i));
      }
    }
    HWY_UNROLL(8)
    for (size_t v = 0; v != kVectors; ++v) {
      Row::Store(sums[v], bias, factor, to + (v + 1 < kVectors ? v * kLanes : last) * Row::kFields);
    }
  }
}

template <Encoding kEncoding, size_t... kVectors>
HWY_INLINE void PoolRows(const Pooling& pooling, Range bags, std::index_sequence<kVectors...>) {
  using Pass = void (*)(const Pooling&, Range, size_t, size_t);
  static constexpr Pass kPasses[] = {PoolColumns<kEncoding, kVectors>...};
  const auto pass = [&](Range some, size_t first, size_t count) {
    kPasses[count < kLanes ? 0 : (count + kLanes - 1) / kLanes](pooling, some, first, count);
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
void PoolRows(const Pooling& pooling, Range bags) {
  constexpr size_t kMostVectors = kMostSums / Decoder<kEncoding>::kFields;
  PoolRows<kEncoding>(pooling, bags, std::make_index_sequence<kMostVectors + 1>());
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

bool PoolBags(const Pooling& pooling, int64_t row_count, Range bags) {
  if (!AllBelow(pooling.indices, pooling.offsets[bags.begin], pooling.offsets[bags.end],
                row_count)) {
    return false;
  }
  static constexpr void (*kByEncoding[])(const Pooling&, Range) = {
      PoolRows<Encoding::kFloat>, PoolRows<Encoding::kHalf>, PoolRows<Encoding::k8Bit>,
      PoolRows<Encoding::k4Bit>, PoolRows<Encoding::k2Bit>};
  kByEncoding[static_cast<size_t>(pooling.table.encoding)](pooling, bags);
  return true;
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(PoolBags);
bool PoolBags(const Pooling& pooling, int64_t row_count, Range bags) {
  return HWY_DYNAMIC_DISPATCH(PoolBags)(pooling, row_count, bags);
}

}  // namespace doppio::kernels
#endif
