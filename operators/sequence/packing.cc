// Between segments that follow one another and batches of sequences that are padded to one length.

#include <limits>

#include "doppio/operator.h"
#include "kernels/sequence/kernels.h"
#include "operators/sequence/rows.h"

namespace doppio {
namespace {

// The RNN forms are time-major, [T, N, ...], and take the data before the lengths.
struct Packing {
  bool time_major = false;
  int64_t max_length = -1;

  int DataInput() const { return time_major ? 0 : 1; }
  int LengthsInput() const { return time_major ? 1 : 0; }
  // Where each segment begins among the rows, and where the last one ends.
  static Buffer<int64_t>& Offsets(const CallContext& ctx) { return ctx.State<Buffer<int64_t>>(); }
};

struct PackSequences : Packing {
  bool pad_minf = false, return_presence_mask = false;

  void Configure(Setup& setup) const {
    DOPPIO_CHECK(setup.spec().outputs.size() == (return_presence_mask ? 2U : 1U),
                 "it has a second output if and only if return_presence_mask is set");
  }
  void Infer(InferContext& ctx) const {
    TensorType type = ctx.InputType(DataInput());
    DOPPIO_CHECK(type.rank() >= (time_major ? 2 : 1), "the data has too few axes: ", type.shape);
    const int64_t batch = VectorSize(ctx, LengthsInput());
    const IntegerList lengths(ctx.InputValue(LengthsInput()));
    CheckLengths(lengths, type.shape[0], "rows", Offsets(ctx).Resize(batch + 1).data());
    int64_t steps = std::max<int64_t>(max_length, 0);
    for (int64_t i = 0; max_length < 0 && i < batch; ++i) steps = std::max(steps, lengths[i]);
    Shape shape = time_major ? Shape{steps, batch} : Shape{batch, steps};
    ctx.SetOutput(1, DType::kBool, shape);
    shape.Append(type.shape.dims().subspan(1));
    ctx.SetOutput(0, type.dtype, shape);
  }
  void Run(OpContext& ctx) const {
    const Tensor& data = ctx.Input(DataInput());
    const Shape& shape = ctx.OutputShape(0);
    const int64_t batch = shape[time_major ? 1 : 0], steps = shape[time_major ? 0 : 1];
    const int64_t width = shape.ProductFrom(2);
    const int64_t* const offsets = Offsets(ctx).data();
    const auto length = [&](int64_t n) { return std::min(steps, offsets[n + 1] - offsets[n]); };
    const RowWriter y(ctx, width);
    const int64_t bytes = std::ssize(ctx.OutputBytes(0)), count = bytes > 0 ? shape[0] : 0;
    ctx.ParallelFor(count, GrainForCopying(bytes / std::max<int64_t>(count, 1)), [&](Range part) {
      // One long fill is quicker than many short ones, although the rows then overwrite a part.
      if (pad_minf && data.dtype() == DType::kFloat) {
        kernels::KeepRange(nullptr, 0, 0, -std::numeric_limits<float>::infinity(),
                           part.Of(ctx.Output<float>(0), steps * width));
      } else {
        y.Clear(part.begin * shape[1], part.size() * shape[1]);
      }
      if (time_major) {
        for (int64_t n = 0; n < batch; ++n) {
          for (int64_t t = part.begin; t < std::min(part.end, length(n)); ++t) {
            y.Copy(data, offsets[n] + t, 1, t * batch + n);
          }
        }
      } else {
        for (int64_t n = part.begin; n < part.end; ++n)
          y.Copy(data, offsets[n], length(n), n * steps);
      }
    });
    for (int64_t n = 0; ctx.OutputIsUsed(1) && n < batch; ++n) {
      bool* const present = ctx.Output<bool>(1).data() + n * steps;
      std::fill(std::fill_n(present, length(n), true), present + steps, false);
    }
  }
};

DOPPIO_OPERATOR_AS(PackSegments, PackSequences{})
    .Doc("Pads consecutive segments of rows to one length.")
    .Arg("max_length", &Packing::max_length,
         "That length, which cuts longer segments short; -1 for that of the longest.")
    .Arg("pad_minf", &PackSequences::pad_minf, "Pads floats with -inf, and not with 0.")
    .Arg("return_presence_mask", &PackSequences::return_presence_mask, "Adds the second output.")
    .Input("lengths", types::kIndex, "The rows in each of N segments.")
    .Input("data", types::kNumeric | types::kString, "The rows.")
    .Output("packed", "[N, length, ...].")
    .OptionalOutput("presence_mask", "[N, length], of bool: which rows are not padding.")
    .ShapeReads("lengths");

DOPPIO_OPERATOR_AS(PackRNNSequence, PackSequences{{true}})
    .Doc("Makes a batch of sequences from consecutive segments of rows, padded with zeros.")
    .Input("data", types::kNumeric, "The rows, with two or more axes.")
    .Input("lengths", types::kIndex, "The rows in each of N segments.")
    .Output("packed", "[longest, N, ...].")
    .ShapeReads("lengths");

struct UnpackSequences : Packing {
  void Infer(InferContext& ctx) const {
    const TensorType& type = ctx.InputType(DataInput());
    DOPPIO_CHECK(type.rank() >= (time_major ? 3 : 2), "the data has too few axes: ", type.shape);
    const int64_t batch = type.shape[time_major ? 1 : 0], steps = type.shape[time_major ? 0 : 1];
    CheckOneLengthEach(ctx, LengthsInput(), batch);
    DOPPIO_CHECK(max_length < 0 || max_length == steps, "max_length is ", max_length,
                 ", but the data is ", type.shape);
    const IntegerList lengths(ctx.InputValue(LengthsInput()));
    CheckLengthsFit(lengths, max_length < 0 ? steps : std::numeric_limits<int64_t>::max());
    const std::span<int64_t> offsets = Offsets(ctx).Resize(batch + 1);
    offsets[0] = 0;
    for (int64_t n = 0; n < batch; ++n) {
      offsets[n + 1] = CheckedAdd(offsets[n], std::min(lengths[n], steps));
    }
    Shape shape{offsets.back()};
    shape.Append(type.shape.dims().subspan(2));
    ctx.SetOutput(0, type.dtype, shape);
  }
  void Run(OpContext& ctx) const {
    const Tensor& data = ctx.Input(DataInput());
    const int64_t batch = data.dim(time_major ? 1 : 0);
    const int64_t* const offsets = Offsets(ctx).data();
    const RowWriter y(ctx, data.shape().ProductFrom(2));
    ForEachPartOfOutput(ctx, batch, [&](int64_t n) {
      const int64_t length = offsets[n + 1] - offsets[n];
      if (!time_major) return y.Copy(data, n * data.dim(1), length, offsets[n]);
      for (int64_t t = 0; t < length; ++t) y.Copy(data, t * batch + n, 1, offsets[n] + t);
    });
  }
};

DOPPIO_OPERATOR_AS(UnpackSegments, UnpackSequences{})
    .Doc("Undoes PackSegments.")
    .Arg("max_length", &Packing::max_length, "If not -1, the padded length, which caps the others.")
    .Input("lengths", types::kIndex, "The rows in each of N segments.")
    .Input("packed", types::kNumeric | types::kString, "[N, length, ...].")
    .Output("data", "The rows that are not padding.")
    .ShapeReads("lengths");

DOPPIO_OPERATOR_AS(UnpackRNNSequence, UnpackSequences{{true}})
    .Doc("Undoes PackRNNSequence.")
    .Input("packed", types::kNumeric, "[T, N, ...], with three or more axes.")
    .Input("lengths", types::kIndex, "The steps in each of N sequences.")
    .Output("data", "The rows of one sequence after another.")
    .ShapeReads("lengths");

// Changes each sequence of a batch [T, N, D] according to its length.
struct WithinLengths {
  bool reverses = false;  // The steps within the length. Otherwise it zeroes those beyond it.

  void Infer(InferContext& ctx) const {
    const TensorType& x = ctx.InputType(0);
    DOPPIO_CHECK(x.rank() == 3, "the data must have the shape [T, N, D], but has ", x.shape);
    CheckOneLengthEach(ctx, 1, x.shape[1]);
    ctx.SetOutput(0, x.dtype, x.shape);
  }
  void Run(OpContext& ctx) const {
    const Tensor& x = ctx.Input(0);
    const int64_t steps = x.dim(0), batch = x.dim(1);
    const IntegerList lengths(ctx.Input(1));
    CheckLengthsFit(lengths, reverses ? steps : std::numeric_limits<int64_t>::max());
    const bool in_place = x.bytes().data() == ctx.OutputBytes(0).data();
    const RowWriter y(ctx, x.dim(2));
    ForEachPartOfOutput(ctx, steps, [&](int64_t t) {
      for (int64_t n = 0; n < batch; ++n) {
        if (!reverses && t >= lengths[n]) {
          y.Clear(t * batch + n, 1);
        } else if (!in_place) {
          const int64_t from = reverses && t < lengths[n] ? lengths[n] - 1 - t : t;
          y.Copy(x, from * batch + n, 1, t * batch + n);
        }
      }
    });
  }
};

void DeclareWithinLengths(const Declaration<WithinLengths>& op) {
  op.Input("X", types::kNumeric, "A batch of sequences, [T, N, D].")
      .Input("lengths", types::kIndex, "The steps in each of them.")
      .Output("Y", "Of the same shape.");
}

DOPPIO_OPERATOR_AS(ReversePackedSegs, WithinLengths{true})
    .Doc("Reverses each sequence within its length. The steps beyond it stay.")
    .With(DeclareWithinLengths);

DOPPIO_OPERATOR_AS(VariableLengthSequencePadding, WithinLengths{false})
    .Doc("Zeroes the steps beyond each sequence's length.")
    .With(DeclareWithinLengths)
    .AllowInPlace("X", "Y");

}  // namespace
}  // namespace doppio
