// Fills whose values depend on their positions.

#include <algorithm>
#include <cstring>
#include <optional>

#include "kernels/fill/kernels.h"
#include "operators/fill/argument_values.h"
#include "operators/fill/fill_shape.h"

namespace doppio {
namespace {

struct DiagonalFill : FillShape {
  std::optional<Argument> value_arg{}, dtype_arg{};
  Tensor value{};

  void Configure(Setup& setup) {
    ConfigureShape(setup);
    value = FillValue(value_arg, dtype_arg);
    DOPPIO_CHECK(value.dtype() != DType::kString, "the type must be numeric");
  }
  void Infer(InferContext& ctx) const {
    const Shape y = InferShape(ctx);
    DOPPIO_CHECK(y.rank() == 2 || (y.rank() > 2 && std::ranges::count(y, y[0]) == y.rank()),
                 "the shape must be a matrix, or have more dimensions that are all equal, but is ",
                 y);
    ctx.SetOutput(0, value.dtype(), y);
  }
  void Run(OpContext& ctx) const {
    const Shape& y = ctx.OutputShape(0);
    const std::span<std::byte> bytes = ctx.OutputBytes(0);
    if (bytes.empty()) return;
    std::ranges::fill(bytes, std::byte{0});
    const size_t size = value.bytes().size();
    int64_t step = 0;
    for (int axis = 1; axis <= y.rank(); ++axis) step += y.ProductFrom(axis);
    for (int64_t i = 0, count = std::ranges::min(y); i < count; ++i) {
      std::memcpy(&bytes[i * step * size], value.bytes().data(), size);
    }
  }
};

DOPPIO_OPERATOR(DiagonalFill)
    .Doc("Makes a tensor of zeros with one value on its diagonal.")
    .With(DeclareFillShape<DiagonalFill>)
    .Arg("value", &DiagonalFill::value_arg, "That value; 0 if not given.")
    .Arg("dtype", &DiagonalFill::dtype_arg,
         "The output's type, by number or name; else int64 for an integer value, and float.");

struct RangeFill : FillShape {
  void Configure(Setup& setup) const { ConfigureShape(setup); }
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, DType::kFloat, InferShape(ctx)); }
  void Run(OpContext& ctx) const {
    const std::span<float> y = ctx.Output<float>(0);
    DOPPIO_CHECK(y.size() <= INT32_MAX, "there are 2^31 elements or more");
    ctx.ParallelFor(std::ssize(y), GrainForBytes(4), [&](Range part) {
      kernels::CountFrom(static_cast<int32_t>(part.begin), part.Of(y));
    });
  }
};

DOPPIO_OPERATOR(RangeFill)
    .Doc("Makes a tensor of the floats 0, 1, 2 and so on.")
    .With(DeclareFillShape<RangeFill>);

}  // namespace
}  // namespace doppio
