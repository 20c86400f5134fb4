#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/embedding/pooling_kernels.cc"
#include <hwy/foreach_target.h>

#include <bit>
#include <utility>

#include "core/cpu/processor.h"
#include "core/threads/cancellation.h"
#include "kernels/common/long_sum.h"
#include "kernels/embedding/decoder-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

static_assert(std::endian::native == std::endian::little, "indices are read by their low word");

// The sums of one pass over a bag stay in this many registers.
constexpr size_t kMostSums = 8;
// Short bags are taken in runs (embedding/*/tiny_bags).
constexpr int64_t kBagsInRun = 16, kLongestMeanInRun = 6;
constexpr size_t kMostInRun = 128;

// How rows are requested before they are needed.
struct Lookahead {
  size_t rows = 0;
  size_t until = 0;  // The first lookup that has no other so far ahead.
};

// Pools the units [first, first + count) of each row, which take kVectors vectors. The last vector
// ends where they end, overlapping the one before. kVectors 0 stands for a part of one vector.
template <class Row, size_t kVectors>
class ColumnPooler {
 public:
  HWY_INLINE ColumnPooler(const BagPooling& pooling, Lookahead ahead, size_t first, size_t count)
      : p_(pooling),
        count_(kVectors > 0 ? count : count % kLanes),  // The bound simplifies the masks.
        last_(kVectors > 0 ? count - kLanes : 0),
        prefetch_end_(Index(ahead.until)),
        prefetch_offset_(ahead.rows * p_.indices.item_bytes),
        weight_step_(Row::kGeneral && p_.weights != nullptr ? 1 : 0) {
    p_.table.rows += first * sizeof(Unit);
    p_.sums += first * Row::kFields;
    const size_t alignment = reinterpret_cast<uintptr_t>(p_.table.rows) | p_.table.row_stride;
    if (!p_.cached && alignment % kLineBytes == 0) last_line_mask_ = 0;
  }

  HWY_INLINE void PoolOneByOne(Range bags) const {
    for (int64_t bag = bags.begin; bag < bags.end; ++bag) {
      const size_t begin = p_.offsets[bag], end = p_.offsets[bag + 1];
      const float* weight = Weight(p_.positional ? 0 : begin);
      Totals totals;
      Clear(totals);
      for (const uint8_t *at = Index(begin), *stop = Index(end); at != stop;
           at += p_.indices.item_bytes, weight += weight_step_) {
        Add(at, weight, totals);
      }
      Store(Joined(totals), bag);
    }
  }

  // Gives the same bits, for bags with at most kMostInRun lookups in all. One loop takes them all,
  // clears the accumulators with a mask where a bag begins, and saves them after each lookup. So no
  // branch depends on a length: mispredicting those is most of the cost of short, uneven bags.
  HWY_INLINE void PoolInOneRun(Range bags) const {
    const size_t begin = p_.offsets[bags.begin], lookups = p_.offsets[bags.end] - begin;
    int32_t goes_on[kMostInRun + kLanes];
    const hn::RebindToSigned<DF> di;
    for (size_t i = 0; i < lookups; i += kLanes) hn::StoreU(hn::Set(di, -1), di, goes_on + i);
    for (int64_t bag = bags.begin; bag < bags.end; ++bag) goes_on[p_.offsets[bag] - begin] = 0;

    Sums noted[kMostInRun + 1];
    if (Row::kGeneral && p_.positional) {
      AddRun<true>(begin, lookups, goes_on, noted);
    } else {
      AddRun<false>(begin, lookups, goes_on, noted);
    }
    for (int64_t bag = bags.begin; bag < bags.end; ++bag) {
      const size_t end = p_.offsets[bag + 1];
      Store(noted[(end - begin) * static_cast<size_t>(p_.offsets[bag + 1] != p_.offsets[bag])],
            bag);
    }
  }

 private:
  using DF = typename Row::DF;
  using VF = typename Row::VF;
  using Unit = typename Row::Unit;
  static constexpr size_t kLanes = Row::kLanes;
  static constexpr size_t kLoads = std::max<size_t>(kVectors, 1);
  static constexpr size_t kSums = kLoads * Row::kFields;
  // With so few accumulators each multiply-add would stall on the previous one: use two sets.
  static constexpr bool kTwoSets = kSums <= 2;

  // The last vector of coded rows is the sum of their scales and biases.
  struct Sums {
    VF of[kSums + (Row::kCoded ? 1 : 0)];
  };
  struct Totals {
    VF sums[kSums], other_sums[kSums], bias;
  };

  template <class F>
  static HWY_INLINE void ForEachVector(Totals& totals, const F& f) {
    HWY_UNROLL(8)
    for (size_t i = 0; i < kSums; ++i) f(totals.sums[i]), f(totals.other_sums[i]);
    f(totals.bias);
  }
  static HWY_INLINE void Clear(Totals& totals) {
    ForEachVector(totals, [](VF& v) HWY_ATTR { v = hn::Zero(DF()); });
  }
  static HWY_INLINE Sums Joined(const Totals& totals) {
    Sums sums;
    HWY_UNROLL(8)
    for (size_t i = 0; i < kSums; ++i) {
      sums.of[i] = kTwoSets ? hn::Add(totals.sums[i], totals.other_sums[i]) : totals.sums[i];
    }
    if constexpr (Row::kCoded) sums.of[kSums] = totals.bias;
    return sums;
  }

  HWY_INLINE const uint8_t* Index(size_t i) const {
    return p_.indices.data + i * p_.indices.item_bytes;
  }
  HWY_INLINE const float* Weight(size_t i) const { return weights_ + i * weight_step_; }
  HWY_INLINE size_t Column(size_t vector) const {
    return vector + 1 < kVectors ? vector * kLanes : last_;
  }

  // The index may not have been checked yet. A second request for a line costs time too.
  HWY_INLINE void Prefetch(size_t index) const {
    constexpr size_t kMostBytes = kLoads * kLanes * sizeof(Unit);
    const Table& table = p_.table;
    const size_t row = index * table.row_stride;
    PrefetchAhead(table.rows, row);
    // Short rows are fetched whole, since one more branch would cost them more.
    if ((!Row::kCoded && kMostBytes <= 2 * kLineBytes) || !p_.cached) {
      HWY_UNROLL(8)
      for (size_t line = kLineBytes; line < kMostBytes; line += kLineBytes) {
        PrefetchAhead(table.rows, row + line);
      }
    }
    if constexpr (Row::kCoded) {
      const size_t scale = Row::kGeneral ? index * table.scale_stride : row;
      PrefetchAhead(table.scales, scale + Row::kTrailerBytes - 1);
    } else if constexpr (kVectors > 0 || kMostBytes > 16) {
      PrefetchAhead(table.rows, (row & last_line_mask_) + count_ * sizeof(Unit) - 1);
    }
  }

  // Adds the row whose index is at `at`.
  HWY_INLINE void Add(const uint8_t* at, const float* weight, Totals& totals) const {
    if (HWY_LIKELY(at < prefetch_end_)) Prefetch(Read<uint32_t>(at + prefetch_offset_));
    const typename Row::Units du;
    const size_t index = Read<uint32_t>(at);
    const Table& table = p_.table;
    const Unit* row = reinterpret_cast<const Unit*>(table.rows + index * table.row_stride);
    VF factor = hn::Set(DF(), Row::kGeneral ? *weight : 1.0f);
    if constexpr (Row::kCoded) {
      const size_t scale_stride = Row::kGeneral ? table.scale_stride : table.row_stride;
      VF pair = Row::ScaleAndBias(table.scales + index * scale_stride);
      if (Row::kGeneral) pair = hn::Mul(pair, factor);
      totals.bias = hn::Add(totals.bias, pair);
      factor = hn::DupEven(pair);
    }
    if constexpr (kVectors == 0) Row::Add(LoadFirst(du, row, count_), factor, totals.sums);
    HWY_UNROLL(8)
    for (size_t v = 0; v != kVectors; ++v) {
      Row::Add(hn::LoadU(du, row + Column(v)), factor, totals.sums + v * Row::kFields);
    }
    if constexpr (kTwoSets) {
      HWY_UNROLL(2)
      for (size_t i = 0; i < kSums; ++i) std::swap(totals.sums[i], totals.other_sums[i]);
    }
  }

  // `goes_on` is 0 for a bag's first lookup, and else -1. `noted` gets the totals before each
  // lookup, and after the last.
  template <bool kPositional>
  HWY_INLINE void AddRun(size_t begin, size_t lookups, const int32_t* goes_on, Sums* noted) const {
    Totals totals;
    Clear(totals);
    noted[0] = Joined(totals);
    int64_t position = 0;
    for (size_t i = 0; i < lookups; ++i) {
      const VF mask = hn::BitCast(DF(), hn::Set(hn::RebindToSigned<DF>(), goes_on[i]));
      ForEachVector(totals, [mask](VF& v) HWY_ATTR { v = hn::And(v, mask); });
      if (kPositional) position = (position + 1) & goes_on[i];
      Add(Index(begin + i), kPositional ? weights_ + position : Weight(begin + i), totals);
      noted[i + 1] = Joined(totals);
    }
  }

  HWY_INLINE void Store(const Sums& sums, int64_t bag) const {
    const DF d;
    const VF bias = Row::kCoded ? hn::DupOdd(sums.of[std::size(sums.of) - 1]) : hn::Zero(d);
    VF factor = hn::Set(d, 1.0f);
    if (p_.mean) {
      const int64_t length = std::max<int64_t>(p_.offsets[bag + 1] - p_.offsets[bag], 1);
      factor = hn::Set(d, 1 / static_cast<float>(length));
    }
    float* to = p_.sums + bag * p_.sum_stride;
    if constexpr (kVectors == 0) {
      HWY_ALIGN float values[kLanes * Row::kFields];
      Row::Store(sums.of, bias, factor, values);
      HWY_UNROLL(4)
      for (size_t i = 0; i < kLanes * Row::kFields; i += kLanes) {
        if (i >= count_ * Row::kFields) break;
        StoreFirst(hn::Load(d, values + i), d, to + i, std::min(kLanes, count_ * Row::kFields - i));
      }
    }
    HWY_UNROLL(8)
    for (size_t v = 0; v != kVectors; ++v) {
      Row::Store(sums.of + v * Row::kFields, bias, factor, to + Column(v) * Row::kFields);
    }
  }

  static constexpr float kOne = 1;
  BagPooling p_;  // With the rows and the sums moved to the first column.
  size_t count_, last_;
  const uint8_t* prefetch_end_;
  size_t prefetch_offset_, weight_step_;
  size_t last_line_mask_ = ~size_t{0};  // 0 if rows end in a line that has been asked for.
  const float* weights_ = p_.weights != nullptr ? p_.weights : &kOne;
};

template <class Row, size_t kVectors>
void PoolColumns(const BagPooling& pooling, Lookahead ahead, Range bags, size_t first,
                 size_t count) {
  ColumnPooler<Row, kVectors>(pooling, ahead, first, count).PoolOneByOne(bags);
}

template <class Row, size_t kVectors>
void PoolShortBags(const BagPooling& pooling, Lookahead ahead, Range bags, size_t first,
                   size_t count) {
  const ColumnPooler<Row, kVectors> pooler(pooling, ahead, first, count);
  const int64_t* const offsets = pooling.offsets;
  for (int64_t bag = bags.begin; bag < bags.end; bag += kBagsInRun) {
    const Range run{bag, std::min(bag + kBagsInRun, bags.end)};
    if (offsets[run.end] - offsets[bag] <= int64_t{kMostInRun}) {
      pooler.PoolInOneRun(run);
    } else {
      PoolColumns<Row, kVectors>(pooling, ahead, run, first, count);
    }
  }
}

// Whether there are many bags, which are short on average, and the first are not of one length.
HWY_INLINE bool AreShortAndUneven(const int64_t* offsets, Range bags) {
  const int64_t lookups = offsets[bags.end] - offsets[bags.begin];
  if (bags.size() < kBagsInRun || lookups > bags.size() * kLongestMeanInRun) return false;
  const int64_t* const first = offsets + bags.begin;
  for (int64_t i = 1; i < kBagsInRun; ++i) {
    if (first[i + 1] - first[i] != first[1] - first[0]) return true;
  }
  return false;
}

template <class Row, size_t... kVectors>
HWY_INLINE void PoolRows(const BagPooling& pooling, Lookahead ahead, Range bags,
                         std::index_sequence<kVectors...>) {
  constexpr size_t kLanes = Row::kLanes;
  using Pass = void (*)(const BagPooling&, Lookahead, Range, size_t, size_t);
  static constexpr Pass kPasses[] = {PoolColumns<Row, kVectors>...};
  const auto pass = [&](Range some, size_t first, size_t count) {
    kPasses[count < kLanes ? 0 : (count + kLanes - 1) / kLanes](pooling, ahead, some, first, count);
  };
  constexpr size_t kMostUnits = (sizeof...(kVectors) - 1) * kLanes;
  const size_t units = pooling.table.units;
  if (units <= 2 * kLanes && AreShortAndUneven(pooling.offsets, bags)) {
    static constexpr Pass kShort[] = {PoolShortBags<Row, 0>, PoolShortBags<Row, 1>,
                                      PoolShortBags<Row, 2>};
    return kShort[units < kLanes ? 0 : (units + kLanes - 1) / kLanes](pooling, ahead, bags, 0,
                                                                      units);
  }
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

template <Encoding kEncoding, bool kPlain>
void PoolRows(const BagPooling& pooling, Lookahead ahead, Range bags) {
  // A vector that straddles two cache lines waits for both, even if a mask hides one of them.
  using Narrow = Decoder<Encoding::kFloat, kPlain, hn::CappedTag<float, 4>>;
  if (const size_t units = pooling.table.units; kEncoding == Encoding::kFloat && units < 4) {
    const bool in_runs = AreShortAndUneven(pooling.offsets, bags);
    return (in_runs ? PoolShortBags<Narrow, 0> : PoolColumns<Narrow, 0>)(pooling, ahead, bags, 0,
                                                                         units);
  }
  using Row = Decoder<kEncoding, kPlain>;
  PoolRows<Row>(pooling, ahead, bags, std::make_index_sequence<kMostSums / Row::kFields + 1>());
}

template <Encoding kEncoding>
void PoolRows(const BagPooling& pooling, Lookahead ahead, Range bags) {
  const Table& table = pooling.table;
  const bool plain = pooling.weights == nullptr &&
                     (table.scale_stride == 0 || table.scale_stride == table.row_stride);
  (plain ? PoolRows<kEncoding, true> : PoolRows<kEncoding, false>)(pooling, ahead, bags);
}

// Checks words of 32 bits against limits: the last row for an index's low word, 0 for its high one.
HWY_INLINE bool AllBelow(const Indices& indices, size_t begin, size_t end, int64_t row_count) {
  if (begin == end) return true;
  if (row_count == 0) return false;
  const hn::ScalableTag<uint32_t> d;
  constexpr size_t kLanes = hn::MaxLanes(d);
  const auto* words = reinterpret_cast<const uint32_t*>(indices.data + begin * indices.item_bytes);
  const size_t count = (end - begin) * indices.item_bytes / sizeof(uint32_t);
  auto limit = hn::Set(d, static_cast<uint32_t>(row_count - 1));
  if (indices.item_bytes == sizeof(int64_t)) limit = hn::OddEven(hn::Zero(d), limit);
  if (count < kLanes) return hn::AllFalse(d, hn::Gt(LoadFirst(d, words, count), limit));
  auto most = hn::LoadU(d, words + count - kLanes);
  for (size_t i = 0; i + kLanes < count; i += kLanes) most = hn::Max(most, hn::LoadU(d, words + i));
  return hn::AllFalse(d, hn::Gt(most, limit));
}

bool PoolPlainly(const BagPooling& pooling, Lookahead ahead, int64_t row_count, Range bags) {
  static constexpr void (*kByEncoding[])(const BagPooling&, Lookahead, Range) = {
      PoolRows<Encoding::kFloat>, PoolRows<Encoding::kHalf>, PoolRows<Encoding::k8Bit>,
      PoolRows<Encoding::k4Bit>, PoolRows<Encoding::k2Bit>};
  if (!AllBelow(pooling.indices, pooling.offsets[bags.begin], pooling.offsets[bags.end], row_count))
    return false;
  kByEncoding[static_cast<size_t>(pooling.table.encoding)](pooling, ahead, bags);
  return true;
}

// A table that is in the second-level cache gains from a short prefetch, unless it is so small that
// the first holds much of it, or its decoding hides the loads. For a larger one, enough lines must
// be on their way to cover the latency of the last cache or of memory. But filling that pipeline is
// worth only a small share of the lookups. The ratios come from embedding/* and dlrm/*.
HWY_INLINE Lookahead StartPrefetching(const BagPooling& pooling, int64_t row_count, size_t begin,
                                      size_t end) {
  constexpr size_t kLeastRows = 16, kShare = 64;
  const Table& table = pooling.table;
  const cpu::Processor& cpu = cpu::ThisProcessor();
  const int64_t table_bytes = row_count * static_cast<int64_t>(table.row_stride);
  if (table_bytes <= (table.scale_stride != 0 ? 8 * cpu.l1_bytes : cpu.l1_bytes * 2 / 3)) return {};
  if (pooling.cached && table.row_stride <= 8) return {};
  const size_t most_lines = table_bytes <= cpu.l2_bytes * 5 / 2       ? 64
                            : table_bytes <= cpu.last_level_bytes / 2 ? 160
                                                                      : 256;
  const size_t row_bytes =
      std::min(table.row_stride, kMostSums * hn::Lanes(hn::ScalableTag<uint8_t>()));
  size_t rows = std::min(kLeastRows, end - begin);
  if (!pooling.cached && (end - begin) / kShare > rows) {
    rows = std::min((end - begin) / kShare, most_lines / (row_bytes / kLineBytes + 1));
  }
  for (size_t i = begin; !pooling.cached && i < begin + rows; ++i) {
    const size_t index = Read<uint32_t>(pooling.indices.data + i * pooling.indices.item_bytes);
    const size_t row = index * table.row_stride;
    for (size_t line = 0; line < row_bytes; line += kLineBytes)
      PrefetchAhead(table.rows, row + line);
    PrefetchAhead(table.rows, row + row_bytes - 1);
  }
  return {rows, end - rows};
}

// Pools a bag of more than kLongestChain rows as shorter ones, and adds those up in doubles.
bool PoolLongBag(const BagPooling& pooling, Lookahead ahead, int64_t row_count, int64_t bag) {
  const Encoding encoding = pooling.table.encoding;
  const int64_t fields = encoding == Encoding::k4Bit ? 2 : encoding == Encoding::k2Bit ? 4 : 1;
  const int64_t begin = pooling.offsets[bag], end = pooling.offsets[bag + 1];
  LongSum sum(fields * static_cast<int64_t>(pooling.table.units));
  BagPooling piece = pooling;
  piece.mean = false;
  piece.sums = sum.piece();
  CancellationPoll poll;
  for (int64_t first = begin; first < end; first += kLongestChain) {
    const int64_t offsets[] = {first, std::min(first + kLongestChain, end)};
    piece.offsets = offsets;
    if (pooling.positional) piece.weights = pooling.weights + (first - begin);
    if (!PoolPlainly(piece, ahead, row_count, {0, 1})) return false;
    sum.Add();
    poll.After(kLongestChain * static_cast<int64_t>(pooling.table.units + 8));
  }
  sum.Store(pooling.mean ? 1 / static_cast<double>(end - begin) : 1,
            pooling.sums + bag * pooling.sum_stride);
  return true;
}

HWY_INLINE bool MayHaveLongBag(const int64_t* offsets, Range bags) {
  if (offsets[bags.end] - offsets[bags.begin] <= kLongestChain) return false;
  const hn::ScalableTag<int64_t> d;
  static_assert(std::has_single_bit(uint64_t{kLongestChain}));
  auto bits = hn::Zero(d);  // Of all lengths.
  for (int64_t i = bags.begin; i < bags.end; i += int64_t{hn::MaxLanes(d)}) {
    bits = hn::Or(bits, hn::Sub(LoadFirst(d, offsets + i + 1, bags.end - i),
                                LoadFirst(d, offsets + i, bags.end - i)));
  }
  return !hn::AllTrue(d, hn::Eq(hn::And(bits, hn::Set(d, -kLongestChain)), hn::Zero(d)));
}

bool PoolBags(const BagPooling& pooling, int64_t row_count, Range bags) {
  const int64_t* const offsets = pooling.offsets;
  const Lookahead ahead =
      StartPrefetching(pooling, row_count, offsets[bags.begin], offsets[bags.end]);
  // Indices are checked shortly before their use, while the rows have not pushed them out of the
  // cache.
  constexpr int64_t kCheckedAtOnce = 4096;
  const int64_t rounds = (offsets[bags.end] - offsets[bags.begin]) / kCheckedAtOnce;
  const int64_t step = rounds > 1 ? bags.size() / rounds + 1 : bags.size();
  for (int64_t first = bags.begin; first < bags.end; first += step) {
    Range some{first, std::min(first + step, bags.end)};
    for (int64_t bag = MayHaveLongBag(offsets, some) ? first : some.end; bag < some.end; ++bag) {
      if (offsets[bag + 1] - offsets[bag] <= kLongestChain) continue;
      if (!PoolPlainly(pooling, ahead, row_count, {some.begin, bag}) ||
          !PoolLongBag(pooling, ahead, row_count, bag))
        return false;
      some.begin = bag + 1;
    }
    if (!PoolPlainly(pooling, ahead, row_count, some)) return false;
  }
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
