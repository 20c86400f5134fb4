#include "operators/fill/fill_shape.h"

namespace doppio {

void FillShape::ConfigureShape(Setup& setup) const {
  if (!input_as_shape) setup.AddTraits(kReadsTypeOnly);
  if (setup.spec().inputs.empty()) {
    DOPPIO_CHECK(extra_shape.empty(), "extra_shape needs an input; use shape without one");
    DOPPIO_CHECK(!input_as_shape, "input_as_shape needs an input");
  } else {
    DOPPIO_CHECK(shape.empty(), "the shape comes from the argument or from an input, not both");
  }
}

Shape FillShape::InferShape(const InferContext& ctx) const {
  if (ctx.input_count() == 0) return Shape(shape);
  const TensorType& like = ctx.InputType(0);
  Shape result;
  if (input_as_shape) {
    DOPPIO_CHECK(like.rank() == 1 && types::kIndex.Contains(like),
                 "with input_as_shape, expected a list of int64 or int32 but got ", like);
    Dispatch<int32_t, int64_t>(like.dtype, [&]<class T>(T) {
      for (const T dim : ctx.InputValue(0).values<T>()) result.Append(dim);
    });
  } else {
    result = like.shape;
  }
  result.Append(extra_shape);
  return result;
}

}  // namespace doppio
