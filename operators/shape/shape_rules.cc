#include "operators/shape/shape_rules.h"

namespace doppio {

TensorType Reshaped(const TensorType& x, const Shape& shape) {
  TensorType y{x.dtype, shape, x.quantization};
  if (x.rank() > 0 && shape.rank() > 0 && x.shape.back() == shape.back()) {
    y.row_format = x.row_format;
  }
  if (!x.quantization.per_channel()) return y;
  const int old_axis = x.quantization.axis();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == x.shape[old_axis] &&
        (shape[axis] == 1 || shape.Product(0, axis) == x.shape.Product(0, old_axis))) {
      y.quantization = x.quantization.WithAxis(axis);
      return y;
    }
  }
  Fail("the input ", x.shape, " is quantized per channel along axis ", old_axis,
       ", which the shape ", shape, " does not keep");
}

TensorType WithAxisChanged(const TensorType& x, int axis, int64_t size) {
  DOPPIO_CHECK(x.quantization.axis() != axis, "the input is quantized per channel along axis ",
               axis, ", which must therefore stay as it is");
  TensorType y = x;
  y.shape[axis] = size;
  if (axis == x.rank() - 1) y.row_format = RowFormat::kUnknown;
  return y;
}

Shape ReadPerAxis(const InferContext& ctx, int input) {
  const Tensor& tensor = ctx.InputValue(input);
  DOPPIO_CHECK(tensor.rank() <= 1 && tensor.size() <= kMaxRank, Quoted(ctx.InputName(input)),
               " must be a list of at most ", kMaxRank, " numbers, but has the shape ",
               tensor.shape());
  if (tensor.dtype() == DType::kInt64) return Shape(tensor.values<int64_t>());
  Shape values;
  for (const int32_t value : tensor.values<int32_t>()) values.Append(value);
  return values;
}

}  // namespace doppio
