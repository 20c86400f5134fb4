#include <algorithm>
#include <cstring>
#include <limits>

#include "doppio/operator.h"
#include "kernels/embedding/kernels.h"
#include "operators/embedding/indices.h"

// Conversions between the ways to describe segments, and selections by them.

namespace doppio {
namespace {

constexpr int64_t kMostInt32 = std::numeric_limits<int32_t>::max();
constexpr char kLengthsDoc[] = "A vector of segment lengths, none negative.";

// The sum of the lengths of input 0, which must fit an int32.
int32_t SumForOffsets(const OpContext& ctx) {
  const int64_t sum = SumOfLengths(IntegerList(ctx.Input(0)));
  DOPPIO_CHECK(sum <= kMostInt32, "the lengths sum to ", sum, ", which does not fit an int32");
  return static_cast<int32_t>(sum);
}

struct LengthsToOffsets {
  bool include_last_offset = false;

  void Infer(InferContext& ctx) const {
    ctx.SetOutput(0, DType::kInt32, {VectorSize(ctx, 0) + (include_last_offset ? 1 : 0)});
  }
  void Run(OpContext& ctx) const {
    const std::span<const int32_t> lengths = ctx.Input<int32_t>(0);
    const std::span<int32_t> offsets = ctx.Output<int32_t>(0);
    const int32_t sum = SumForOffsets(ctx);
    kernels::FindStarts(lengths, false, offsets.data());
    if (include_last_offset) offsets.back() = sum;
  }
};

DOPPIO_OPERATOR(LengthsToOffsets)
    .Doc("Where each segment starts.")
    .Arg("include_last_offset", &LengthsToOffsets::include_last_offset,
         "Whether the end of the last segment follows.")
    .Input("lengths", types::kInt32, kLengthsDoc)
    .Output("offsets", "The running sums, from 0 on.");

struct LengthsToRanges {
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, DType::kInt32, {VectorSize(ctx, 0), 2}); }
  void Run(OpContext& ctx) const {
    SumForOffsets(ctx);
    kernels::FindStarts(ctx.Input<int32_t>(0), true, ctx.Output<int32_t>(0).data());
  }
};

DOPPIO_OPERATOR(LengthsToRanges)
    .Doc("The start and the length of each segment.")
    .Input("lengths", types::kInt32, kLengthsDoc)
    .Output("ranges", "[segments, 2].");

// Gives each element of each segment a number.
struct NumberElements {
  bool by_segment = false;

  void Infer(InferContext& ctx) const {
    DOPPIO_CHECK(VectorSize(ctx, 0) <= kMostInt32, "there are 2^31 segments or more");
    ctx.SetOutput(0, DType::kInt32, {SumOfLengths(IntegerList(ctx.InputValue(0)))});
  }
  void Run(OpContext& ctx) const {
    kernels::NumberElements(ctx.Input<int32_t>(0), by_segment, ctx.Output<int32_t>(0));
  }
};

DOPPIO_OPERATOR_AS(LengthsToSegmentIds, NumberElements{true})
    .Doc("The segment of each element: [2, 0, 1] gives [0, 0, 2].")
    .Input("lengths", types::kInt32, kLengthsDoc)
    .ShapeReads("lengths")
    .Output("segment_ids", "A vector of int32.");
DOPPIO_OPERATOR_AS(LengthsRangeFill, NumberElements{false})
    .Doc("The position of each element in its segment: [2, 0, 1] gives [0, 1, 0].")
    .Input("lengths", types::kInt32, kLengthsDoc)
    .ShapeReads("lengths")
    .Output("positions", "A vector of int32.");

struct SegmentIdsToLengths {
  bool as_ranges = false;

  void Infer(InferContext& ctx) const {
    const int64_t count = VectorSize(ctx, 0);
    DOPPIO_CHECK(count <= kMostInt32, "there are 2^31 segment ids or more");
    int64_t segments = 0;
    if (ctx.input_count() > 1) {
      DOPPIO_CHECK(ctx.InputShape(1).rank() >= 1, "data must have an axis but is a scalar");
      segments = ctx.InputShape(1)[0];
    } else if (count > 0) {
      segments = CheckedAdd(std::max<int64_t>(IntegerList(ctx.InputValue(0))[count - 1], 0), 1);
    }
    ctx.SetOutput(0, DType::kInt32, as_ranges ? Shape{segments, 2} : Shape{segments});
  }
  // For an id that is out of order or out of range.
  [[noreturn]] static void Reject(const IntegerList& ids, int64_t position, int64_t segments) {
    for (int64_t i = 1; i < ids.size(); ++i) {
      DOPPIO_CHECK(ids[i - 1] <= ids[i], "segment ids must be in order, but ", ids[i], " follows ",
                   ids[i - 1]);
    }
    FailOnIndex(ids[position], position, segments);
  }
  void Run(OpContext& ctx) const {
    const std::span<int32_t> y = ctx.Output<int32_t>(0);
    if (!as_ranges) return FindLengths(ctx, y);
    const Scratch<int32_t> lengths(std::ssize(y) / 2);
    FindLengths(ctx, lengths.span());
    kernels::FindStarts(lengths.span(), true, y.data());
    for (size_t i = y.size(); i > 0 && y[i - 1] == 0; i -= 2) y[i - 2] = 0;
  }
  static void FindLengths(const OpContext& ctx, std::span<int32_t> lengths) {
    std::ranges::fill(std::as_writable_bytes(lengths), std::byte{0});
    const IntegerList list(ctx.Input(0));
    list.Visit([lengths, &list](auto ids) {
      // Each id stores where its segment ends so far, which takes no branch and reads nothing back.
      const int64_t segments = std::ssize(lengths);
      for (int64_t i = 0, previous = 0; i < std::ssize(ids); ++i) {
        const int64_t id = ids[i];
        if (id < previous || id >= segments) Reject(list, i, segments);
        lengths[previous = id] = static_cast<int32_t>(i + 1);
      }
    });
    kernels::EndsToLengths(lengths);
  }
};

void OfSegmentIds(const Declaration<SegmentIdsToLengths>& op) {
  op.Input("segment_ids", types::kIndex, "A vector in rising order.")
      .ShapeReads("segment_ids")
      .OptionalInput("data", types::kTensor, "Its first dimension is the number of segments.");
}

DOPPIO_OPERATOR(SegmentIdsToLengths)
    .Doc("The length of each segment: [0, 0, 2] gives [2, 0, 1].")
    .With(OfSegmentIds)
    .Output("lengths", "A vector of int32.");
DOPPIO_OPERATOR_AS(SegmentIdsToRanges, SegmentIdsToLengths{true})
    .Doc("The start and the length of each segment. Those after the last id are (0, 0).")
    .With(OfSegmentIds)
    .Output("ranges", "[segments, 2], as int32.");

// Fills output 0 from its start with runs of input 0's elements.
class RunWriter {
 public:
  explicit RunWriter(const OpContext& ctx)
      : dtype_(ctx.InputType(0).dtype),
        element_(SizeOf(dtype_)),
        from_(ctx.Input(0).bytes()),
        to_(ctx.OutputBytes(0)) {}

  int64_t written() const { return written_; }

  // Short runs of uneven lengths all take one move, whose excess the next run overwrites. With a
  // `count` of 0, `first` may be anything.
  void Append(int64_t first, int64_t count) {
    constexpr size_t kMove = 64;
    const size_t from = static_cast<size_t>(first) * element_, to = written_ * element_;
    if (count * element_ <= kMove && dtype_ != DType::kString && from < from_.size() &&
        from + kMove <= from_.size() && to + kMove <= to_.size()) {
      std::memcpy(to_.data() + to, from_.data() + from, kMove);
    } else if (count > 0) {
      CopyElements(dtype_, from_.data(), first, count, to_.data(), written_);
    }
    written_ += count;
  }

 private:
  DType dtype_;
  size_t element_;
  std::span<const std::byte> from_;
  std::span<std::byte> to_;
  int64_t written_ = 0;
};

struct GatherRanges {
  void Infer(InferContext& ctx) const {
    const int64_t size = VectorSize(ctx, 0);
    const Shape& shape = ctx.InputShape(1);
    DOPPIO_CHECK(shape.rank() == 3 && shape[2] == 2,
                 "ranges must be [examples, ranges, 2] but are ", shape);
    const IntegerList ranges(ctx.InputValue(1));
    int64_t total = 0;
    for (int64_t i = 0; i < ranges.size(); i += 2) {
      const int64_t start = ranges[i], length = ranges[i + 1];
      DOPPIO_CHECK((start >= 0 && length >= 0 && length <= size - start) || length == 0, "range ",
                   i / 2, " has start ", start, " and length ", length, ", but the data has ", size,
                   " elements");
      total = CheckedAdd(total, length);
    }
    ctx.SetOutput(0, ctx.InputType(0).dtype, {total});
    ctx.SetOutput(1, DType::kInt32, {shape[0]});
    ctx.SetBytes(2 * static_cast<double>(ctx.OutputType(0).bytes()));
  }
  void Run(OpContext& ctx) const {
    RunWriter writer(ctx);
    const IntegerList ranges(ctx.Input(1));
    const int64_t per_example = 2 * ctx.InputShape(1)[1];
    int64_t i = 0;
    for (int32_t& total : ctx.Output<int32_t>(1)) {
      const int64_t first = writer.written();
      for (const int64_t end = i + per_example; i < end; i += 2)
        writer.Append(ranges[i], ranges[i + 1]);
      DOPPIO_CHECK(writer.written() - first <= kMostInt32, "an example has 2^31 elements or more");
      total = static_cast<int32_t>(writer.written() - first);
    }
  }
};

DOPPIO_OPERATOR(GatherRanges)
    .Doc("Joins ranges of a vector, example by example.")
    .Input("data", types::kNumeric | types::kString, "A vector.")
    .Input("ranges", types::kIndex, "[examples, ranges, 2]: starts and lengths.")
    .ShapeReads("ranges")
    .Output("output", "The elements of all ranges.")
    .Output("lengths", "How many belong to each example, as int32.");

struct LengthsGather {
  void Infer(InferContext& ctx) const {
    Shape shape = ctx.InputShape(0);
    DOPPIO_CHECK(shape.rank() >= 1, "items must have an axis but are a scalar");
    const IntegerList lengths(ctx.InputValue(1)), indices(ctx.InputValue(2));
    const int64_t segments = VectorSize(ctx, 1), count = VectorSize(ctx, 2);
    CheckLengths(lengths, shape[0], "items",
                 ctx.State<Buffer<int64_t>>().Resize(segments + 1).data());
    shape[0] = 0;
    for (int64_t i = 0; i < count; ++i) {
      shape[0] = CheckedAdd(shape[0], lengths[CheckedIndex(indices, i, segments)]);
    }
    ctx.SetOutput(0, ctx.InputType(0).dtype, shape);
  }
  void Run(OpContext& ctx) const {
    if (ctx.OutputShape(0).size() == 0) return;
    const Tensor& items = ctx.Input(0);
    const IntegerList indices(ctx.Input(2));
    const int64_t* offsets = ctx.State<Buffer<int64_t>>().data();
    const int64_t width = items.shape().ProductFrom(1);
    RunWriter writer(ctx);
    for (int64_t i = 0; i < indices.size(); ++i) {
      const int64_t begin = offsets[indices[i]] * width, end = offsets[indices[i] + 1] * width;
      writer.Append(begin, end - begin);
    }
  }
};

DOPPIO_OPERATOR(LengthsGather)
    .Doc("Takes whole segments of a tensor's first axis.")
    .Input("items", types::kNumeric | types::kString, "The segments, one after another.")
    .Input("lengths", types::kInt32, kLengthsDoc)
    .Input("indices", types::kIndex, "A vector of the segments to take.")
    .ShapeReads("lengths")
    .ShapeReads("indices")
    .Output("output", "Those segments, one after another.");

}  // namespace
}  // namespace doppio
