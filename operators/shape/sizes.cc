// The operators that read their inputs' shapes and not their values.

#include <vector>

#include "doppio/operator.h"

namespace doppio {
namespace {

struct Dimensions {
  std::vector<int64_t> axes;

  void Infer(InferContext& ctx) const {
    const Shape& shape = ctx.InputShape(0);
    for (const int64_t axis : axes) shape.Axis(axis);
    ctx.SetOutput(0, DType::kInt64, {axes.empty() ? shape.rank() : std::ssize(axes)});
    ctx.SetBytes(0);
  }
  void Run(OpContext& ctx) const {
    const Shape& shape = ctx.InputShape(0);
    int i = 0;
    for (int64_t& dim : ctx.Output<int64_t>(0)) {
      dim = shape[axes.empty() ? i : shape.Axis(axes[i])];
      ++i;
    }
  }
};

DOPPIO_OPERATOR_AS(Shape, Dimensions{})
    .Doc("Gives a tensor's dimensions.")
    .Arg("axes", &Dimensions::axes, "The axes wanted, or none for all.")
    .Input("X", types::kTensor, "A tensor of any type.")
    .Output("shape", "A list of int64.")
    .Traits(kReadsTypeOnly);

struct Size {
  void Infer(InferContext& ctx) const {
    ctx.SetOutput(0, DType::kInt64, {});
    ctx.SetBytes(0);
  }
  void Run(OpContext& ctx) const { ctx.Output<int64_t>(0)[0] = ctx.InputShape(0).size(); }
};

DOPPIO_OPERATOR(Size)
    .Doc("Counts a tensor's elements.")
    .Input("X", types::kTensor, "A tensor of any type.")
    .Output("size", "An int64 scalar.")
    .Traits(kReadsTypeOnly);

struct Emptiness {
  bool if_empty = false;

  void Infer(InferContext& ctx) const {
    ctx.SetOutput(0, DType::kBool, {});
    ctx.SetBytes(0);
  }
  void Run(OpContext& ctx) const {
    bool empty = true;
    for (int i = 0; i < ctx.input_count(); ++i) empty = empty && ctx.InputShape(i).size() == 0;
    ctx.Output<bool>(0)[0] = empty == if_empty;
  }
};

DOPPIO_OPERATOR_AS(IsEmpty, Emptiness{.if_empty = true})
    .Doc("Tells whether a tensor has no elements.")
    .Input("X", types::kTensor, "A tensor of any type.")
    .Output("is_empty", "A bool scalar.")
    .Traits(kReadsTypeOnly);

DOPPIO_OPERATOR_AS(HasElements, Emptiness{.if_empty = false})
    .Doc("Tells whether any of the tensors has an element.")
    .Inputs("X", types::kTensor, "Tensors of any types.")
    .Output("has_elements", "A bool scalar.")
    .Traits(kReadsTypeOnly);

}  // namespace
}  // namespace doppio
