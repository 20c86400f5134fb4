// The operators that repeat a tensor.

#include <algorithm>

#include "operators/shape/shape_rules.h"
#include "operators/shape/strided_copy.h"

namespace doppio {
namespace {

// Plans a copy in which each axis of `x`, the input's type, is repeated as a whole.
void Repeat(InferContext& ctx, const TensorType& x, const Shape& repeats) {
  TensorType y = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    DOPPIO_CHECK(repeats[axis] >= 0, "an axis cannot be repeated ", repeats[axis], " times");
    if (repeats[axis] == 1) continue;
    y = WithAxisChanged(y, axis, CheckedMultiply(x.shape[axis], repeats[axis]));
  }
  ctx.SetOutput(0, y);
  const Shape strides = StridesOf(x.shape);
  StridedCopy& copy = ctx.State<StridedCopy>();
  copy.Start(x.dtype);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    copy.Add(x.shape[axis], strides[axis]);
    copy.Add(repeats[axis], 0);
  }
  copy.Finish();
}

struct Tile : CopyingOperator {
  std::optional<int64_t> tiles, axis;

  void Configure(Setup& setup) const {
    const size_t inputs = setup.spec().inputs.size();
    DOPPIO_CHECK((tiles || inputs >= 2) && (axis || inputs == 3),
                 "tiles and axis must each be given, as an argument or as an input");
  }
  void Infer(InferContext& ctx) const {
    const TensorType& x = ctx.InputType(0);
    const int repeated = x.shape.Axis(Number(ctx, 2, axis));
    Shape repeats;
    for (int i = 0; i < x.rank(); ++i) repeats.Append(i == repeated ? Number(ctx, 1, tiles) : 1);
    Repeat(ctx, x, repeats);
  }

  static int64_t Number(const InferContext& ctx, int input, std::optional<int64_t> argument) {
    if (input >= ctx.input_count()) return *argument;
    const Shape values = ReadPerAxis(ctx, input);
    DOPPIO_CHECK(values.rank() == 1, Quoted(ctx.InputName(input)), " must be one number, not ",
                 values);
    return values[0];
  }
};

DOPPIO_OPERATOR(Tile)
    .Doc("Joins copies of a tensor along one axis.")
    .Arg("tiles", &Tile::tiles, "The number of copies.")
    .Arg("axis", &Tile::axis, "The axis.")
    .Input("X", types::kTensor, "A tensor of any type.")
    .OptionalInput("tiles", types::kIndex, "One number, which replaces the argument.")
    .OptionalInput("axis", types::kIndex, "One number, which replaces the argument.")
    .ShapeReads("tiles")
    .ShapeReads("axis")
    .Output("Y", "The copies.");

struct NumpyTile : CopyingOperator {
  void Infer(InferContext& ctx) const {
    const Shape repeats = ReadPerAxis(ctx, 1);
    DOPPIO_CHECK(repeats.rank() == ctx.InputType(0).rank(), "the repeats ", repeats,
                 " must have one entry for each axis of the input ", ctx.InputShape(0));
    Repeat(ctx, ctx.InputType(0), repeats);
  }
};

DOPPIO_OPERATOR(NumpyTile)
    .Doc("Joins copies of a tensor along every axis.")
    .Input("X", types::kTensor, "A tensor of any type.")
    .Input("repeats", types::kIndex, "The number of copies along each axis.")
    .ShapeReads("repeats")
    .Output("Y", "The copies.");

struct Expand : CopyingOperator {
  bool allow_zero = false;

  void Infer(InferContext& ctx) const {
    const Shape &old = ctx.InputShape(0), wanted = ReadPerAxis(ctx, 1);
    const int rank = std::max(old.rank(), wanted.rank());
    Shape padded, repeats;
    for (int back = rank; back > 0; --back) {
      const int64_t has = back <= old.rank() ? old[old.rank() - back] : 1;
      const int64_t wants = back <= wanted.rank() ? wanted[wanted.rank() - back] : 1;
      DOPPIO_CHECK(has == 1 || wants <= 1 || has == wants, "the input ", old,
                   " cannot be broadcast to ", wanted);
      padded.Append(has);
      repeats.Append(has == 1 ? std::max<int64_t>(wants, allow_zero ? 0 : 1) : 1);
    }
    Repeat(ctx, Reshaped(ctx.InputType(0), padded), repeats);
  }
};

DOPPIO_OPERATOR(Expand)
    .Doc("Broadcasts a tensor against a shape, with their last axes aligned.")
    .Arg("allow_zero", &Expand::allow_zero, "A 0 empties an axis of size 1. Not in Caffe2.")
    .IgnoredArg("allow_broadcast_fastpath")
    .Input("X", types::kTensor, "A tensor of any type.")
    .Input("shape", types::kIndex, "The shape. An entry of 1 or less keeps the input's dimension.")
    .ShapeReads("shape")
    .Output("Y", "The input, repeated along its axes of size 1.");

}  // namespace
}  // namespace doppio
