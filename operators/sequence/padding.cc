// Rows of padding before and after each of several consecutive segments.

#include <limits>

#include "doppio/operator.h"
#include "kernels/elementwise/kernels.h"
#include "operators/sequence/rows.h"

namespace doppio {
namespace {

// Input 0 holds the rows, and input 1, if there is one, the lengths.
struct Padding {
  int64_t before = 1, after = -1;

  void Configure(Setup&) {
    if (after < 0) after = before;
    DOPPIO_CHECK(before >= 0, "padding_width must not be negative, but is ", before);
    CheckedAdd(before, after);
  }

  static int64_t SegmentCount(const CallContext& ctx) {
    DOPPIO_CHECK(ctx.InputType(0).rank() > 0, "the data must have rows, but is a scalar");
    return ctx.input_count() > 1 ? VectorSize(ctx, 1) : 1;
  }
  static Shape RowShape(const CallContext& ctx) {
    return Shape(ctx.InputShape(0).dims().subspan(1));
  }

  // Types the data and the lengths after each segment has grown by `growth` rows.
  static void InferResized(const InferContext& ctx, int64_t growth) {
    const int64_t segments = SegmentCount(ctx);
    Shape shape = ctx.InputShape(0);
    const int64_t rows = CheckedAdd(shape[0], CheckedMultiply(segments, growth));
    DOPPIO_CHECK(rows >= 0, "the ", shape[0], " rows are too few for the padding of ", segments,
                 " segments");
    shape[0] = rows;
    ctx.SetOutput(0, ctx.InputType(0).dtype, shape);
    ctx.SetOutput(1, DType::kInt32, {segments});
  }

  // Where each segment begins, and where the last one ends. Each has at least `shortest` rows.
  static std::span<const int64_t> Offsets(const OpContext& ctx, int64_t shortest) {
    const std::span<int64_t> offsets = ctx.State<Buffer<int64_t>>().Resize(SegmentCount(ctx) + 1);
    offsets[0] = 0;
    offsets.back() = ctx.InputShape(0)[0];
    if (ctx.input_count() > 1) {
      CheckLengths(IntegerList(ctx.Input(1)), ctx.InputShape(0)[0], "rows", offsets.data());
    }
    for (size_t i = 0; i + 1 < offsets.size(); ++i) {
      DOPPIO_CHECK(offsets[i + 1] - offsets[i] >= shortest, "segment ", i, " has ",
                   offsets[i + 1] - offsets[i], " rows, but its padding alone has ", shortest);
    }
    return offsets;
  }

  static void WriteLengths(const OpContext& ctx, std::span<const int64_t> offsets, int64_t growth) {
    for (size_t i = 0; ctx.OutputIsUsed(1) && i + 1 < offsets.size(); ++i) {
      const int64_t length = offsets[i + 1] - offsets[i] + growth;
      DOPPIO_CHECK(length <= std::numeric_limits<int32_t>::max(), "a length of ", length,
                   " does not fit in int32");
      ctx.Output<int32_t>(1)[i] = static_cast<int32_t>(length);
    }
  }
};

template <class Op>
auto DeclarePadding(TypeSet types) {
  return [types](const Declaration<Op>& op) {
    op.Arg("padding_width", &Padding::before, "The rows of padding before each segment.")
        .Arg("end_padding_width", &Padding::after, "Those after it; if negative, as many.")
        .Input("data", types, "The rows of all segments.")
        .OptionalInput("lengths", types::kInt32, "The rows in each; by default there is just one.");
  };
}

struct AddPadding : Padding {
  void Infer(InferContext& ctx) const {
    InferResized(ctx, before + after);
    const TensorType row{ctx.InputType(0).dtype, RowShape(ctx)};
    for (int i = 2; i < ctx.input_count(); ++i) {
      DOPPIO_CHECK(ctx.InputType(i).dtype == row.dtype && ctx.InputType(i).size() == row.size(),
                   "the padding must be one row, ", row, ", but is ", ctx.InputType(i));
    }
  }
  void Run(OpContext& ctx) const {
    const std::span<const int64_t> offsets = Offsets(ctx, 0);
    const RowWriter y(ctx, RowShape(ctx).size());
    const auto pad = [&](int input, int64_t row, int64_t rows) {
      if (ctx.input_count() <= 2) return y.Clear(row, rows);
      for (int64_t i = 0; i < rows; ++i) y.Copy(ctx.Input(input), 0, 1, row + i);
    };
    ForEachPartOfOutput(ctx, SegmentCount(ctx), [&](int64_t i) {
      const int64_t row = offsets[i] + i * (before + after), length = offsets[i + 1] - offsets[i];
      pad(2, row, before);
      y.Copy(ctx.Input(0), offsets[i], length, row + before);
      pad(ctx.input_count() - 1, row + before + length, after);
    });
    WriteLengths(ctx, offsets, before + after);
  }
};

DOPPIO_OPERATOR(AddPadding)
    .Doc("Puts rows of padding before and after each segment.")
    .With(DeclarePadding<AddPadding>(types::kNumeric))
    .OptionalInput("start", types::kNumeric, "The row that goes before; zeros by default.")
    .OptionalInput("end", types::kNumeric, "The row that goes after; `start` by default.")
    .Output("padded", "The rows of the padded segments.")
    .OptionalOutput("padded_lengths", "Their lengths.");

struct RemovePadding : Padding {
  void Infer(InferContext& ctx) const { InferResized(ctx, -(before + after)); }
  void Run(OpContext& ctx) const {
    const int64_t width = before + after;
    const std::span<const int64_t> offsets = Offsets(ctx, width);
    const RowWriter y(ctx, RowShape(ctx).size());
    ForEachPartOfOutput(ctx, SegmentCount(ctx), [&](int64_t i) {
      y.Copy(ctx.Input(0), offsets[i] + before, offsets[i + 1] - offsets[i] - width,
             offsets[i] - i * width);
    });
    WriteLengths(ctx, offsets, -width);
  }
};

DOPPIO_OPERATOR(RemovePadding)
    .Doc("Undoes AddPadding.")
    .With(DeclarePadding<RemovePadding>(types::kNumeric))
    .Output("unpadded", "The rows that are not padding.")
    .OptionalOutput("unpadded_lengths", "Their number in each segment.");

struct GatherPadding : Padding {
  void Infer(InferContext& ctx) const {
    SegmentCount(ctx);
    for (const int i : {0, 1}) ctx.SetOutput(i, ctx.InputType(0).dtype, RowShape(ctx));
  }
  void Run(OpContext& ctx) const {
    const std::span<const int64_t> offsets = Offsets(ctx, before + after);
    if (ctx.OutputBytes(0).empty()) return;
    const std::span<std::byte> start = ctx.OutputBytes(0),
                               end = ctx.OutputBytes(ctx.output_count() - 1);
    std::ranges::fill(start, std::byte{});
    std::ranges::fill(end, std::byte{});
    const auto kernel =
        kernels::FindArithmetic(kernels::ElementFunction::kAdd, ctx.InputType(0).dtype);
    const auto width = static_cast<size_t>(ctx.OutputShape(0).size());
    const auto add = [&](Range rows, std::span<std::byte> sum) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        kernel(sum.data(), ctx.Input(0).bytes().data() + row * std::ssize(sum), nullptr, sum.data(),
               width, {});
      }
    };
    for (size_t i = 0; i + 1 < offsets.size(); ++i) {
      add({offsets[i], offsets[i] + before}, start);
      add({offsets[i + 1] - after, offsets[i + 1]}, end);
    }
  }
};

DOPPIO_OPERATOR(GatherPadding)
    .Doc("Sums the rows of padding of all segments.")
    .With(DeclarePadding<GatherPadding>(types::kFloat | types::kDouble | types::kIndex))
    .Output("start_sum", "Of those before the segments or, as the only output, of all.")
    .OptionalOutput("end_sum", "Of those after the segments.");

}  // namespace
}  // namespace doppio
