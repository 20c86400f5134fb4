// The declarations of the pooled lookups, which differ in their tables, bags and weights.

#include "operators/common/int8_traits.h"
#include "operators/embedding/pooled_lookup.h"

namespace doppio {
namespace {

// The kinds of table, with the inputs that select from them.
enum class Source : uint8_t { kSegments, kPlain, kCodes, k8Bit, k4Bit, k2Bit };

// The inputs that say which rows make a bag.
enum class Bags : uint8_t { kLengths, kPruned, kSortedIds, kAnyIds };

PooledLookup Lookup(Source source, Pool pool, Weights weighting, Bags bags) {
  PooledLookup op{pool, weighting};
  if (source == Source::k8Bit) op.format = RowFormat::k8Bit;
  if (source == Source::k4Bit) op.format = RowFormat::k4Bit;
  if (source == Source::k2Bit) op.format = RowFormat::k2Bit;
  int input = 1;
  if (weighting != Weights::kNone) op.weights = input++;
  if (source != Source::kSegments) op.indices = input++;
  (bags == Bags::kLengths || bags == Bags::kPruned ? op.lengths : op.segment_ids) = input++;
  op.sorted = bags != Bags::kAnyIds;
  if (bags == Bags::kPruned) op.mapping = input;
  if (source == Source::kCodes) op.scale_bias = input;
  return op;
}

void DeclareTable(const Declaration<PooledLookup>& op, Source source) {
  if (source == Source::kSegments || source == Source::kPlain) {
    op.Input("data", types::kFloat | types::kHalf, "The table: rows along the first axis.");
  } else if (source == Source::kCodes) {
    op.Input("data", types::kUint8, "The table: rows of codes along the first axis.");
  } else if (source == Source::k8Bit) {
    op.Input("data", types::kUint8, "A matrix of fused rows: codes, float scale, float bias.");
  } else {
    op.Input("data", types::kUint8, "A matrix of fused rows: codes, float16 scale, float16 bias.");
  }
}

void DeclareBags(const Declaration<PooledLookup>& op, Bags bags) {
  if (bags == Bags::kSortedIds) {
    op.Input("segment_ids", types::kInt32, "Each added row's bag. They rise from 0 and skip none.")
        .ShapeReads("segment_ids");
  } else if (bags == Bags::kAnyIds) {
    op.Arg("num_segments", &PooledLookup::num_segments,
           "The number of bags. By default it is the greatest id plus one.")
        .Input("segment_ids", types::kInt32, "Each added row's bag, in any order.")
        .ShapeReads("segment_ids");
  } else {
    op.Input("lengths", types::kInt32, "The size of each bag. They must add up to the rows added.");
  }
  if (bags == Bags::kPruned) {
    op.Input("mapping", types::kInt32,
             "The table's row for each index, or -1 for a pruned row, which adds nothing. The "
             "mapping [0] means that the table is not pruned.");
  }
}

bool DeclareLookup(const char* name, Source source, Pool pool, Weights weighting = Weights::kNone,
                   Bags bags = Bags::kLengths) {
  const auto op = Declare(name, __FILE__, Lookup(source, pool, weighting, bags));
  op.Doc(source == Source::kSegments ? "Divides a table's rows among bags."
                                     : "Looks up bags of rows in a table, checking every index.")
      .Doc(pool == Pool::kSum ? "Gives each bag's sum, which is zero for an empty one."
                              : "Gives each bag's sum over its length, or zero for an empty one.")
      .Traits(kStridedOutput | kFlushesSubnormals)
      .IgnoredArg("length1");
  DeclareTable(op, source);
  if (source == Source::kPlain) {
    op.States([](const PooledLookup&) { return traits::LooksUpRows{.pools = true}; });
  }
  if (weighting == Weights::kPerIndex) {
    op.Input("weights", types::kFloat, "A factor for each row added.")
        .IgnoredArg("grad_on_weights");
  } else if (weighting == Weights::kPerPosition) {
    op.Input("weights", types::kFloat, "A factor for each position in a bag.");
  }
  if (source != Source::kSegments) {
    op.Input("indices", types::kIndex, "The rows to add.");
  }
  DeclareBags(op, bags);
  if (source == Source::kCodes) {
    op.Input("scale_bias", types::kFloat, "[rows, 2]. A value is code * scale + bias.");
  }
  op.Output("output", "A row of floats for each bag.");
  return true;
}

using enum Bags;
using enum Source;
using enum Pool;
using enum Weights;

[[maybe_unused]] const bool kLookups[] = {
    DeclareLookup("LengthsSum", kSegments, kSum),
    DeclareLookup("LengthsMean", kSegments, kMean),
    DeclareLookup("LengthsWeightedSum", kSegments, kSum, kPerIndex),
    DeclareLookup("SparseLengthsSum", kPlain, kSum),
    DeclareLookup("SparseLengthsMean", kPlain, kMean),
    DeclareLookup("SparseLengthsWeightedSum", kPlain, kSum, kPerIndex),
    DeclareLookup("SparseLengthsPositionalWeightedSum", kPlain, kSum, kPerPosition),
    DeclareLookup("SparseLengthsSum8BitsRowwise", kCodes, kSum),
    DeclareLookup("SparseLengthsMean8BitsRowwise", kCodes, kMean),
    DeclareLookup("SparseLengthsWeightedSum8BitsRowwise", kCodes, kSum, kPerIndex),
    DeclareLookup("SparseLengthsWeightedMean8BitsRowwise", kCodes, kMean, kPerIndex),
    DeclareLookup("SparseLengthsSumFused8BitRowwise", k8Bit, kSum),
    DeclareLookup("SparseLengthsMeanFused8BitRowwise", k8Bit, kMean),
    DeclareLookup("SparseLengthsWeightedSumFused8BitRowwise", k8Bit, kSum, kPerIndex),
    DeclareLookup("SparseLengthsSumFused4BitRowwise", k4Bit, kSum),
    DeclareLookup("SparseLengthsMeanFused4BitRowwise", k4Bit, kMean),
    DeclareLookup("SparseLengthsWeightedSumFused4BitRowwise", k4Bit, kSum, kPerIndex),
    DeclareLookup("SparseLengthsSumFused2BitRowwise", k2Bit, kSum),
    DeclareLookup("SparseLengthsMeanFused2BitRowwise", k2Bit, kMean),
    DeclareLookup("SparseLengthsWeightedSumFused2BitRowwise", k2Bit, kSum, kPerIndex),
    DeclareLookup("SparseLengthsSum8BitRowwiseSparse", k8Bit, kSum, kNone, kPruned),
    DeclareLookup("SparseLengthsMean8BitRowwiseSparse", k8Bit, kMean, kNone, kPruned),
    DeclareLookup("SparseLengthsWeightedSum8BitRowwiseSparse", k8Bit, kSum, kPerIndex, kPruned),
    DeclareLookup("SparseLengthsSum4BitRowwiseSparse", k4Bit, kSum, kNone, kPruned),
    DeclareLookup("SparseLengthsMean4BitRowwiseSparse", k4Bit, kMean, kNone, kPruned),
    DeclareLookup("SparseLengthsWeightedSum4BitRowwiseSparse", k4Bit, kSum, kPerIndex, kPruned),
    DeclareLookup("SparseLengthsSum2BitRowwiseSparse", k2Bit, kSum, kNone, kPruned),
    DeclareLookup("SparseLengthsMean2BitRowwiseSparse", k2Bit, kMean, kNone, kPruned),
    DeclareLookup("SparseLengthsWeightedSum2BitRowwiseSparse", k2Bit, kSum, kPerIndex, kPruned),
    DeclareLookup("SortedSegmentSum", kSegments, kSum, kNone, kSortedIds),
    DeclareLookup("SortedSegmentMean", kSegments, kMean, kNone, kSortedIds),
    DeclareLookup("SortedSegmentWeightedSum", kSegments, kSum, kPerIndex, kSortedIds),
    DeclareLookup("UnsortedSegmentSum", kSegments, kSum, kNone, kAnyIds),
    DeclareLookup("UnsortedSegmentMean", kSegments, kMean, kNone, kAnyIds),
    DeclareLookup("UnsortedSegmentWeightedSum", kSegments, kSum, kPerIndex, kAnyIds),
    DeclareLookup("SparseSortedSegmentSum", kPlain, kSum, kNone, kSortedIds),
    DeclareLookup("SparseSortedSegmentMean", kPlain, kMean, kNone, kSortedIds),
    DeclareLookup("SparseSortedSegmentWeightedSum", kPlain, kSum, kPerIndex, kSortedIds),
    DeclareLookup("SparseUnsortedSegmentSum", kPlain, kSum, kNone, kAnyIds),
    DeclareLookup("SparseUnsortedSegmentMean", kPlain, kMean, kNone, kAnyIds),
    DeclareLookup("SparseUnsortedSegmentWeightedSum", kPlain, kSum, kPerIndex, kAnyIds),
    DeclareLookup("SortedSegmentRangeSum", kSegments, kSum, kNone, kSortedIds),
    DeclareLookup("SortedSegmentRangeMean", kSegments, kMean, kNone, kSortedIds),
};

DOPPIO_OPERATOR_AS(GatherFused8BitRowwise, PooledLookup{.format = RowFormat::k8Bit, .indices = 1})
    .Doc("Looks up fused rows and decodes them, checking every index.")
    .Traits(kStridedOutput)
    .With([](const auto& op) { DeclareTable(op, k8Bit); })
    .Input("indices", types::kIndex, "A vector of row numbers.")
    .Output("output", "A row of floats for each index.");

}  // namespace
}  // namespace doppio
