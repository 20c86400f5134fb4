#include <algorithm>

#include "kernels/common/grains.h"
#include "kernels/fill/kernels.h"
#include "operators/fill/argument_values.h"
#include "operators/fill/fill_shape.h"

namespace doppio {
namespace {

struct ConstantFill : FillShape {
  DType dtype = DType::kUndefined;
  std::optional<Argument> value_arg{}, dtype_arg{};
  Tensor value{};

  void Configure(Setup& setup) {
    ConfigureShape(setup);
    value = FillValue(value_arg, dtype_arg, dtype);
    dtype = value.dtype();
  }

  void Infer(InferContext& ctx) const {
    if (ctx.input_count() == 2) {
      const TensorType& given = ctx.InputType(1);
      DOPPIO_CHECK(given.dtype == dtype && given.size() == 1, "the value must be one ", dtype,
                   " but is ", given);
    }
    ctx.SetOutput(0, dtype, InferShape(ctx));
  }

  void Run(OpContext& ctx) const {
    const Tensor& element = ctx.input_count() == 2 ? ctx.Input(1) : value;
    if (dtype == DType::kString) {
      std::ranges::fill(ctx.Output<std::string>(0), element.values<std::string>()[0]);
      return;
    }
    const std::span<std::byte> output = ctx.OutputBytes(0);
    const int64_t width = std::ssize(element.bytes());
    ctx.ParallelFor(std::ssize(output) / width, GrainForCopying(width), [&](Range part) {
      kernels::RepeatElement(element.bytes(), StoresFor(output.size()), part.Of(output, width));
    });
  }
};

void DeclareConstant(const Declaration<ConstantFill>& op) {
  op.With(DeclareFillShape<ConstantFill>)
      .Arg("value", &ConstantFill::value_arg, "Every element's value; 0 if not given.");
}

DOPPIO_OPERATOR(ConstantFill)
    .Doc("Makes a tensor whose elements all have one value.")
    .With(DeclareConstant)
    .Arg("dtype", &ConstantFill::dtype_arg,
         "The output's type, by number or name; else int64 for an integer value, and float.")
    .OptionalInput("value", types::kNumeric, "One element of that type, in the argument's place.");

DOPPIO_OPERATOR_AS(Float16ConstantFill, ConstantFill{FillShape{}, DType::kHalf})
    .Doc("Makes a float16 tensor whose elements all have one value.")
    .With(DeclareConstant);

}  // namespace
}  // namespace doppio
