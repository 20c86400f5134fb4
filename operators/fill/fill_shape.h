#pragma once

#include <cstdint>
#include <vector>

#include "doppio/operator.h"

namespace doppio {

// The base of the fill operators, which all find their output's shape in the same ways.
struct FillShape {
  std::vector<int64_t> shape, extra_shape;
  bool input_as_shape = false;

  // Checks that the arguments suit the number of inputs, and says if only a shape is read.
  void ConfigureShape(Setup& setup) const;
  Shape InferShape(const InferContext& ctx) const;
};

template <class Op>
void DeclareFillShape(const Declaration<Op>& op) {
  op.Arg("shape", &FillShape::shape, "The output's shape, if there is no input.")
      .Arg("extra_shape", &FillShape::extra_shape, "Dimensions to append to the input's.")
      .Arg("input_as_shape", &FillShape::input_as_shape,
           "Takes the dimensions from the input's values instead of its shape.")
      .OptionalInput("like", types::kTensor,
                     "A tensor of the wanted shape or, with input_as_shape, a list of dimensions.")
      .ShapeReads("like")
      .Output("output", "The filled tensor.")
      .AllowOverwrite();
}

}  // namespace doppio
