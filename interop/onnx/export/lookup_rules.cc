// Pooled lookups. ONNX has no embedding bag, so the rows are gathered, decoded and weighted, and
// then added into their bags by ScatterElements.

#include <algorithm>
#include <iterator>
#include <optional>
#include <string>

#include "interop/onnx/export/expression.h"
#include "kernels/common/row_format.h"
#include "operators/embedding/pooled_lookup.h"

namespace doppio::onnx_export {
namespace {

// Gives a vector the axes that make it broadcast along the first of `rows`.
Expr PerRow(const Expr& vector, const Expr& rows) {
  return vector.Unsqueeze(Sequence(1, rows.rank() - 1));
}

// ONNX cannot read floats out of bytes, so the table is stored as its codes, scales and biases.
Expr FusedRows(const Translation& t, const Node& reader, RowFormat format, const Expr& indices) {
  const Tensor& table = ConstantInput(reader, 0);
  CheckFusedRows(table.type(), format, reader.inputs[0]->name);
  DOPPIO_CHECK(table.rank() == 2, "fused rows must form a matrix but are ", table.type());
  const RowLayout layout = LayoutOf(format);
  const int64_t count = table.dim(0), units = table.dim(1) - layout.trailer_bytes();
  Tensor codes(DType::kUint8, {count, units}), trailers(DType::kFloat, {count, 2});
  const std::span<uint8_t> all_codes = codes.mutable_values<uint8_t>();
  const std::span<float> pairs = trailers.mutable_values<float>();
  for (int64_t i = 0; i < count; ++i) {
    const uint8_t* const row = table.values<uint8_t>().data() + i * table.dim(1);
    std::copy_n(row, units, all_codes.begin() + i * units);
    const ScaleBias pair = ReadScaleBias(row + units, layout.half_scale);
    pairs[2 * i] = pair.scale;
    pairs[2 * i + 1] = pair.bias;
  }
  Expr rows = Expr(t, t.out.Constant(codes)).Gather(indices).Cast(DType::kFloat);
  if (layout.bits < 8) {
    const auto levels = static_cast<float>(1 << layout.bits);
    std::vector<float> shifts = {1};
    while (std::ssize(shifts) < layout.per_byte()) shifts.push_back(shifts.back() / levels);
    const Expr shifted = (rows.Unsqueeze({2}) * Expr::Floats(t, shifts)).Apply("Floor");
    rows = (shifted - (shifted / levels).Apply("Floor") * levels).Flatten(1);
  }
  const Expr pair = Expr(t, t.out.Constant(trailers)).Gather(indices);
  return rows * pair.Slice(1, 0, 1) + pair.Slice(1, 1, 2);
}

Expr DecodedRows(const Translation& t, const PooledLookup& op, const std::optional<Expr>& indices) {
  if (op.format != RowFormat::kUnknown) return FusedRows(t, t.node, op.format, *indices);
  const Expr table = Expr::Input(t, 0);
  DOPPIO_CHECK(table.rank() >= 1, "the table must have a first axis");
  const Expr rows = (indices ? table.Gather(*indices) : table).Cast(DType::kFloat);
  if (op.scale_bias < 0) return rows;
  const Expr pair = Expr::Input(t, op.scale_bias).Gather(*indices);
  return rows * PerRow(pair.At(1, 0), rows) + PerRow(pair.At(1, 1), rows);
}

Expr VectorInput(const Translation& t, int i) {
  const Expr x = Expr::Input(t, i);
  DOPPIO_CHECK(x.rank() == 1, Quoted(t.node.inputs[i]->name), " must be a vector");
  return x;
}

// For each row, its position in its bag.
Expr PositionsInBags(const Expr& lengths, const Expr& ids) {
  const Expr wide = lengths.Cast(DType::kInt64);
  const Expr starts = wide.Reshaped("CumSum", {wide.Number(0)}, 1, {Argument::Int("exclusive", 1)});
  return ids.Dim(0).Range() - starts.Gather(ids);
}

void CheckLookup(const Node& node) {
  const PooledLookup& op = *node.As<PooledLookup>();
  if (op.format != RowFormat::kUnknown) ConstantInput(node, 0);
  if (op.mapping >= 0) ConstantInput(node, op.mapping);
}

void Lookup(const Translation& t) {
  const PooledLookup& op = *t.node.As<PooledLookup>();
  std::optional<Expr> indices, is_pruned;
  if (op.indices >= 0) indices = VectorInput(t, op.indices).Unsigned();
  if (op.mapping >= 0 && ConstantNumbers(t.node, op.mapping) != Numbers{0}) {
    const Expr mapped = VectorInput(t, op.mapping).Gather(*indices);
    is_pruned = mapped.Apply("Less", 0);
    indices = mapped.Apply("Max", 0);
  }
  Expr rows = DecodedRows(t, op, indices);
  if (op.lengths < 0 && op.segment_ids < 0) return rows.SetOutput(0);

  const Expr given = VectorInput(t, op.lengths >= 0 ? op.lengths : op.segment_ids);
  const Expr ids = op.lengths >= 0 ? SegmentIds(given, rows.Dim(0)) : given.Unsigned();
  const Expr bags = op.lengths >= 0 ? given.Dim(0)
                    : op.num_segments.value_or(-1) != -1
                        ? Expr::Ints(t, {*op.num_segments})
                        : Expr::Join({Expr::Ints(t, {0}), given.Cast(DType::kInt64) + 1})
                              .Reduce("ReduceMax", {0}, true);
  if (op.weights >= 0) {
    Expr weights = VectorInput(t, op.weights);
    if (op.weighting == Weights::kPerPosition) {
      weights = weights.Gather(PositionsInBags(given, ids));
    }
    rows = rows * PerRow(weights, rows);
  }
  if (is_pruned) rows = PerRow(*is_pruned, rows).Where(rows.Number(0), rows);
  // ScatterND would do without the expanded ids, but ONNX Runtime's races where they repeat.
  Expr sums = Expr::Join({bags, rows.Shape().Slice(0, 1, Expr::kEnd)})
                  .Filled(0, DType::kFloat, rows.rank())
                  .Reshaped("ScatterElements", {PerRow(ids, rows).ExpandAs(rows), rows},
                            rows.rank(), {Argument::String("reduction", "add")});
  if (op.pool == Pool::kMean) {
    sums = sums / PerRow(ids.Histogram(bags).Cast(DType::kFloat).Apply("Max", 1), sums);
  }
  sums.SetOutput(0);
}

// LengthsToSegmentIds and LengthsRangeFill.
void NumberRows(const Translation& t) {
  const Expr lengths = Expr::Input(t, 0).Vector();
  const Expr ids = SegmentIds(lengths, lengths.Cast(DType::kInt64).Reduce("ReduceSum", {0}, true));
  (t.node.type() == "LengthsRangeFill" ? PositionsInBags(lengths, ids) : ids)
      .Cast(DType::kInt32)
      .SetOutput(0);
}

void CheckGatheredRows(const Node& node) {
  const Node* const gather = node.inputs[0]->producer;
  DOPPIO_CHECK(gather != nullptr && gather->type() == "Gather" &&
                   ArgOf<int64_t>(*gather, "axis") == 0 && gather->inputs[0]->tensor() != nullptr,
               "it has an ONNX form only for rows that Gather takes from a constant table");
}

void DecodeGatheredRows(const Translation& t) {
  const Node& gather = *t.node.inputs[0]->producer;
  const std::string& type = t.node.type();
  const RowFormat format = type.starts_with("Fused2")   ? RowFormat::k2Bit
                           : type.starts_with("Fused4") ? RowFormat::k4Bit
                                                        : RowFormat::k8Bit;
  const Expr given(t, Translation::InBlobLayout(t.out, t.InputOf(gather, 1)));
  const bool wraps = ArgOf<std::optional<bool>>(gather, "wrap_indices").value_or(true);
  const Expr rows =
      FusedRows(t, gather, format, wraps ? given.Vector() : given.Vector().Unsigned());
  t.SetOutput(0, t.Reshape(rows.value(), Expr::Join({given.Shape(), rows.Dim(1)}).value(),
                           given.rank() + 1));
}

constexpr Rule kLookup = {"", Lookup, nullptr, CheckLookup};

constexpr Rule kRules[] = {
    {"Fused2BitRowwiseQuantizedToFloat", DecodeGatheredRows, nullptr, CheckGatheredRows},
    {"Fused4BitRowwiseQuantizedToFloat", DecodeGatheredRows, nullptr, CheckGatheredRows},
    {"Fused8BitRowwiseQuantizedToFloat", DecodeGatheredRows, nullptr, CheckGatheredRows},
    {"LengthsRangeFill", NumberRows},
    {"LengthsToSegmentIds", NumberRows},
};

}  // namespace

const Rule* LookupRule(const Node& node) {
  if (node.As<PooledLookup>() != nullptr) return &kLookup;
  const Rule* const found = std::ranges::find(kRules, node.type(), &Rule::type);
  return found != std::end(kRules) ? found : nullptr;
}

}  // namespace doppio::onnx_export
