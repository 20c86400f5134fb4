#include <algorithm>
#include <numeric>

#include "doppio/operator.h"
#include "kernels/common/row_format.h"
#include "kernels/embedding/kernels.h"
#include "operators/embedding/indices.h"

namespace doppio {
namespace {

using kernels::Encoding;
using kernels::kLineBytes;

constexpr int64_t kMostRows = int64_t{1} << 31;
constexpr size_t kMostCachedBytes = size_t{3} << 19;
// A lookup takes about as long as moving this many bytes, besides those of its row.
constexpr int64_t kLookupBytes = 96;

// The grain for bags that take as long as reading `bytes` from the cache (embedding/*/small).
int64_t GrainFor(int64_t bags, double bytes) {
  constexpr double kLeastShared = 640 << 10;  // About 2.5 microseconds.
  const double loads = bytes / kLeastShared;
  if (loads < 1) return bags;
  // A short lookup has two parts, and the first is larger because the second starts late.
  const double share = loads < 3 ? 0.5 + 0.15 / loads : 0.5 / loads;
  return static_cast<int64_t>(share * static_cast<double>(bags)) + 1;
}

enum class Pool : uint8_t { kSum, kMean };
enum class Weights : uint8_t { kNone, kPerIndex, kPerPosition };

// Every operator that adds up rows of a table. The ports that one lacks have the index -1.
struct PooledLookup {
  Pool pool = Pool::kSum;
  Weights weighting = Weights::kNone;
  RowFormat format = RowFormat::kUnknown;  // Known for fused rows.
  int weights = -1, indices = -1, lengths = -1, scale_bias = -1;

  struct State {
    kernels::BagPooling pooling;  // All but the addresses.
    int64_t width = 0, bags = 0, lookups = 0, grain = 0;
    Buffer<int64_t> offsets;
    Buffer<int32_t> every_row;  // Stands in for missing indices.
  };

  // Fills in the table's layout, and returns the shape of one decoded row.
  Shape DescribeTable(const InferContext& ctx, kernels::Table& table) const {
    const TensorType& data = ctx.InputType(0);
    DOPPIO_CHECK(data.rank() >= 1 && data.shape[0] <= kMostRows,
                 "the table must have a first axis of at most 2^31 rows but is ", data);
    table.units = static_cast<size_t>(data.shape.ProductFrom(1));
    table.row_stride = table.units * SizeOf(data.dtype);
    if (format != RowFormat::kUnknown) {
      DOPPIO_CHECK(data.rank() == 2, "fused rows must form a matrix but are ", data);
      const int64_t width = FusedRowWidth(data, format, ctx.InputName(0));
      const RowLayout layout = LayoutOf(format);
      table.encoding = layout.bits == 8   ? Encoding::k8Bit
                       : layout.bits == 4 ? Encoding::k4Bit
                                          : Encoding::k2Bit;
      table.units = static_cast<size_t>(data.shape[1] - layout.trailer_bytes());
      table.scale_stride = table.row_stride;
      return {width};
    }
    table.encoding = data.dtype == DType::kHalf ? Encoding::kHalf : Encoding::kFloat;
    if (scale_bias >= 0) {
      const Shape wanted = {data.shape[0], 2};
      DOPPIO_CHECK(ctx.InputShape(scale_bias) == wanted, "scale_bias must be ", wanted, " but is ",
                   ctx.InputShape(scale_bias));
      DOPPIO_CHECK(data.row_format == RowFormat::kUnknown, "expected plain codes, not fused rows");
      table.encoding = Encoding::k8Bit;
      table.scale_stride = sizeof(ScaleBias);
    }
    return data.shape.Slice(1, data.rank());
  }

  void Infer(InferContext& ctx) const {
    State& state = ctx.State<State>();
    kernels::BagPooling& pooling = state.pooling;
    const Shape row = DescribeTable(ctx, pooling.table);
    state.width = row.size();
    state.lookups = indices >= 0 ? VectorSize(ctx, indices) : ctx.InputShape(0)[0];
    state.bags = lengths >= 0 ? VectorSize(ctx, lengths) : state.lookups;
    if (weights >= 0) {
      const int64_t count = VectorSize(ctx, weights);
      DOPPIO_CHECK(count == state.lookups || weighting == Weights::kPerPosition, "there are ",
                   count, " weights for ", state.lookups, " rows to add");
    }
    Shape shape = {state.bags};
    shape.Append(row.dims());
    ctx.SetOutput(0, DType::kFloat, shape);

    pooling.indices.item_bytes =
        SizeOf(indices >= 0 ? ctx.InputType(indices).dtype : DType::kInt32);
    pooling.positional = weighting == Weights::kPerPosition;
    pooling.mean = pool == Pool::kMean;
    pooling.cached = indices < 0 || ctx.InputType(0).bytes() <= kMostCachedBytes;

    const auto lookups = static_cast<double>(state.lookups);
    const auto bags = static_cast<double>(state.bags);
    const auto width = static_cast<double>(state.width);
    // A row from memory brings the rest of its first and last cache lines along.
    const size_t row_bytes = pooling.table.row_stride + (pooling.cached ? 0 : kLineBytes);
    const double bytes = lookups * static_cast<double>(row_bytes + pooling.indices.item_bytes) +
                         bags * (width + 1) * sizeof(float);
    ctx.SetBytes(bytes);
    ctx.SetFlops(2 * lookups * width);
    // Decoding a row takes about as long as reading its floats from the cache.
    const double cached_bytes = (lookups + bags) * (width * sizeof(float) + kLookupBytes);
    state.grain = GrainFor(state.bags, cached_bytes * (pooling.cached ? 1 : 2));
  }

  // Sets the addresses of the inputs, and checks the lengths.
  void Bind(const OpContext& ctx, State& state) const {
    const auto address = [&](int input) {
      return reinterpret_cast<const uint8_t*>(ctx.Input(input).bytes().data());
    };
    kernels::BagPooling& pooling = state.pooling;
    kernels::Table& table = pooling.table;
    table.rows = address(0);
    if (scale_bias >= 0) table.scales = address(scale_bias);
    if (format != RowFormat::kUnknown && state.lookups > 0) table.scales = table.rows + table.units;
    if (weights >= 0) pooling.weights = ctx.Input<float>(weights).data();

    if (indices >= 0) {
      pooling.indices.data = address(indices);
    } else if (state.width > 0 && std::ssize(state.every_row.span()) < state.lookups) {
      const std::span<int32_t> rows = state.every_row.Resize(state.lookups);
      for (size_t i = 0; i < rows.size(); ++i) rows[i] = static_cast<int32_t>(i);
      pooling.indices.data = reinterpret_cast<const uint8_t*>(rows.data());
    }

    const std::span<int64_t> offsets = state.offsets.Resize(state.bags + 1);
    pooling.offsets = offsets.data();
    if (lengths < 0) return std::iota(offsets.begin(), offsets.end(), int64_t{0});
    CheckLengths(IntegerList(ctx.Input(lengths)), state.lookups, indices >= 0 ? "indices" : "rows",
                 offsets.data());
    if (pooling.positional) {
      for (const int32_t length : ctx.Input<int32_t>(lengths)) {
        DOPPIO_CHECK(length <= ctx.Input(weights).size(), "a bag has ", length,
                     " indices but there are only ", ctx.Input(weights).size(), " weights");
      }
    }
  }

  // Names the first index that is out of range, if there is one.
  void CheckIndices(const OpContext& ctx) const {
    if (indices < 0) return;
    const IntegerList list(ctx.Input(indices));
    for (int64_t i = 0; i < list.size(); ++i) CheckedIndex(list, i, ctx.InputShape(0)[0]);
  }

  void PoolAll(const OpContext& ctx, const State& state, const kernels::BagPooling& pooling) const {
    // Another thread fetches what the loop holds by value at once, and the rest step by step.
    const int64_t rows = ctx.InputShape(0)[0];
    ctx.ParallelFor(state.bags, state.grain, [this, &ctx, pooling, rows](Range bags) {
      if (!kernels::PoolBags(pooling, rows, bags)) CheckIndices(ctx);
    });
  }

  void Run(OpContext& ctx) const {
    State& state = ctx.State<State>();
    Bind(ctx, state);
    const std::span<float> sums = ctx.Output<float>(0);
    if (sums.empty() || ctx.InputShape(0)[0] == 0) CheckIndices(ctx);
    if (sums.empty()) return;
    const Shape& shape = ctx.OutputShape(0);
    const int64_t stride = ctx.OutputRowStride();
    state.pooling.sums = sums.data();
    if (shape.rank() <= 2 || stride == shape.back()) {
      state.pooling.sum_stride = shape.rank() == 2 ? stride : state.width;
      return PoolAll(ctx, state, state.pooling);
    }
    // There are gaps inside each bag's sum, so the pieces between them are pooled one by one.
    kernels::BagPooling piece = state.pooling;
    const int64_t pieces = state.width / shape.back();
    piece.table.units = shape.back();
    piece.sum_stride = pieces * stride;
    for (int64_t i = 0; i < pieces; ++i) {
      if (state.lookups > 0) {
        piece.table.rows = state.pooling.table.rows + i * (piece.table.row_stride / pieces);
      }
      piece.sums = sums.data() + i * stride;
      PoolAll(ctx, state, piece);
    }
  }
};

// The kinds of table, with the inputs that select from them.
enum class Source : uint8_t { kSegments, kPlain, kCodes, k8Bit, k4Bit, k2Bit };

PooledLookup Lookup(Source source, Pool pool, Weights weighting = Weights::kNone) {
  PooledLookup op{pool, weighting};
  if (source == Source::k8Bit) op.format = RowFormat::k8Bit;
  if (source == Source::k4Bit) op.format = RowFormat::k4Bit;
  if (source == Source::k2Bit) op.format = RowFormat::k2Bit;
  int input = 1;
  if (weighting != Weights::kNone) op.weights = input++;
  if (source != Source::kSegments) op.indices = input++;
  op.lengths = input++;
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

bool DeclareLookup(const char* name, Source source, Pool pool, Weights weighting = Weights::kNone) {
  const auto op = Declare(name, __FILE__, Lookup(source, pool, weighting));
  op.Doc(source == Source::kSegments ? "Cuts a table into bags of consecutive rows."
                                     : "Looks up bags of rows in a table, checking every index.")
      .Doc(pool == Pool::kSum ? "Gives each bag's sum, which is zero for an empty one."
                              : "Gives each bag's sum over its length, or zero for an empty one.")
      .Traits(kStridedOutput)
      .IgnoredArg("length1");
  DeclareTable(op, source);
  if (weighting == Weights::kPerIndex) {
    op.Input("weights", types::kFloat, "A factor for each row added.")
        .IgnoredArg("grad_on_weights");
  } else if (weighting == Weights::kPerPosition) {
    op.Input("weights", types::kFloat, "A factor for each position in a bag.");
  }
  if (source != Source::kSegments) {
    op.Input("indices", types::kIndex, "The rows of all bags, one bag after another.");
  }
  op.Input("lengths", types::kInt32, "The size of each bag. They must add up to the rows added.");
  if (source == Source::kCodes) {
    op.Input("scale_bias", types::kFloat, "[rows, 2]. A value is code * scale + bias.");
  }
  op.Output("output", "A row of floats for each bag.");
  return true;
}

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
};

DOPPIO_OPERATOR_AS(GatherFused8BitRowwise, PooledLookup{.format = RowFormat::k8Bit, .indices = 1})
    .Doc("Looks up fused rows and decodes them, checking every index.")
    .Traits(kStridedOutput)
    .With([](const auto& op) { DeclareTable(op, k8Bit); })
    .Input("indices", types::kIndex, "A vector of row numbers.")
    .Output("output", "A row of floats for each index.");

}  // namespace
}  // namespace doppio
