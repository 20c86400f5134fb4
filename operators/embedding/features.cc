#include <algorithm>

#include "doppio/operator.h"
#include "kernels/common/grains.h"
#include "kernels/embedding/kernels.h"
#include "operators/embedding/indices.h"

// The preparation of a model's raw features.

namespace doppio {
namespace {

struct ReplaceNaN {
  Scalar value;

  void Infer(InferContext& ctx) const { ctx.SetOutput(0, ctx.InputType(0)); }
  void Run(OpContext& ctx) const {
    Dispatch<float, double>(ctx.InputType(0).dtype, [&]<class T>(T) {
      const std::span<const T> x = ctx.Input<T>(0);
      ctx.ParallelFor(std::ssize(x), GrainForCopying(2 * sizeof(T)), [&](Range part) {
        kernels::ReplaceNan(part.Of(x), static_cast<T>(value.real), part.Of(ctx.Output<T>(0)));
      });
    });
  }
};

DOPPIO_OPERATOR(ReplaceNaN)
    .Doc("Replaces each NaN with a value.")
    .Arg("value", &ReplaceNaN::value, "The replacement.")
    .Input("X", types::kFloat | types::kDouble, "A tensor of any shape.")
    .Output("Y", "X without NaN.")
    .AllowInPlace("X", "Y");

struct Bucketize {
  std::vector<float> boundaries;

  void Validate() const {
    for (size_t i = 1; i < boundaries.size(); ++i) {
      DOPPIO_CHECK(boundaries[i - 1] <= boundaries[i], "boundaries must be in order, but ",
                   boundaries[i], " follows ", boundaries[i - 1]);
    }
  }
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, DType::kInt32, ctx.InputShape(0)); }
  void Run(OpContext& ctx) const {
    const std::span<const float> x = ctx.Input<float>(0);
    ctx.ParallelFor(std::ssize(x), GrainForBytes(32), [&](Range part) {
      kernels::Bucketize(part.Of(x), boundaries, part.Of(ctx.Output<int32_t>(0)));
    });
  }
};

DOPPIO_OPERATOR(Bucketize)
    .Doc("Counts the boundaries below each value. NaN gives 0.")
    .Arg("boundaries", &Bucketize::boundaries, "In rising order.")
    .Input("X", types::kFloat, "A tensor of any shape.")
    .Output("Y", "The bucket numbers, as int32.");

struct OneHot {
  void Infer(InferContext& ctx) const {
    const Tensor& size = ctx.InputValue(1);
    DOPPIO_CHECK(size.size() == 1, "index_size must be one number but is ", size.type());
    ctx.SetOutput(0, DType::kFloat, {VectorSize(ctx, 0), IntegerList(size)[0]});
  }
  void Run(OpContext& ctx) const {
    const std::span<float> y = ctx.Output<float>(0);
    const int64_t width = ctx.OutputShape(0)[1];
    IntegerList(ctx.Input(0)).Visit([&](auto indices) {
      ctx.ParallelFor(std::ssize(indices), GrainForCopying(4 * width + 8), [=](Range part) {
        part.begin += kernels::EncodeNarrowOneHot(
            std::as_bytes(part.Of(indices)), sizeof indices[0], width, part.Of(y, width).data());
        std::ranges::fill(std::as_writable_bytes(part.Of(y, width)), std::byte{0});
        for (int64_t i = part.begin; i < part.end; ++i) {
          y[i * width + CheckedIndex(indices, i, width)] = 1;
        }
      });
    });
  }
};

DOPPIO_OPERATOR(OneHot)
    .Doc("Makes a row for each index, with 1 in that column and 0 in the others.")
    .Input("indices", types::kIndex, "A vector.")
    .Input("index_size", types::kIndex, "The number of columns.")
    .ShapeReads("index_size")
    .Output("one_hots", "A matrix of floats.");

struct BatchOneHot {
  void Infer(InferContext& ctx) const {
    const TensorType& x = ctx.InputType(0);
    DOPPIO_CHECK(x.rank() >= 1 && x.shape.ProductFrom(1) == ctx.InputShape(1).size(),
                 "X must have a column for each of the ", ctx.InputShape(1).size(),
                 " lengths but is ", x);
    DOPPIO_CHECK(ctx.InputType(2).dtype == x.dtype, "X is ", x, " but the values are ",
                 ctx.InputType(2));
    ctx.SetOutput(0, x.dtype, {x.shape[0], ctx.InputShape(2).size()});
  }
  void Run(OpContext& ctx) const {
    CheckLengths(IntegerList(ctx.Input(1)), ctx.Input(2).size(), "values");
    const std::span<const int32_t> lengths = ctx.Input<int32_t>(1);
    Dispatch<int32_t, int64_t>(ctx.InputType(0).dtype, [&]<class T>(T) {
      const std::span<const T> x = ctx.Input<T>(0), values = ctx.Input<T>(2);
      kernels::MatchValues(x.data(), lengths, values, ctx.Output<T>(0));
    });
  }
};

DOPPIO_OPERATOR(BatchOneHot)
    .Doc("Compares each column of X with its own list of values, giving 1 where they are equal.")
    .Input("X", types::kIndex, "[examples, columns].")
    .Input("lengths", types::kInt32, "The number of values for each column.")
    .Input("values", types::kIndex, "The lists, one after another, of X's type.")
    .Output("Y", "[examples, values], of X's type.");

}  // namespace
}  // namespace doppio
