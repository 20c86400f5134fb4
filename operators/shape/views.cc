// The operators whose output is their input's memory, under the same shape or another.

#include <algorithm>

#include "core/base/error_kind.h"
#include "doppio/traits.h"
#include "operators/common/stated_quantization.h"
#include "operators/shape/shape_rules.h"

namespace doppio {
namespace {

template <class Op>
void DeclareView(const Declaration<Op>& op) {
  op.Input("X", types::kTensor, "A tensor of any type.")
      .Output("Y", "The same elements in the same order, not copied.")
      .AllowInPlace("X", "Y")
      .Traits(kView);
}

struct Identity {
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, ctx.InputType(0)); }
};

DOPPIO_OPERATOR_AS(Copy, Identity{})
    .Doc("Gives the input a second name. A later update of either does not show in the other.")
    .AlsoNamed("CopyFromCPUInput")
    .AlsoNamed("CopyCPUToGPU")
    .AlsoNamed("CopyGPUToCPU")
    .AlsoNamed("EnsureCPUOutput")
    .AlsoNamed("EnsureDense")
    .With(DeclareView<Identity>)
    .Traits(kPointwise);

DOPPIO_OPERATOR_AS(StopGradient, Identity{})
    .Doc("Passes the input on. It has an effect in training only.")
    .With(DeclareView<Identity>)
    .Traits(kPointwise);

DOPPIO_OPERATOR_AS(Alias, Identity{})
    .Doc("Gives the input a second name. An update of either in place shows in the other.")
    .AlsoNamed("AliasWithName")
    .IgnoredArg("name")
    .IgnoredArg("is_backward")
    .With(DeclareView<Identity>)
    .Traits(kAlias);

struct Dropout {
  bool is_test = false;

  void Validate() const {
    DOPPIO_CHECK_AS(kUnsupported, is_test,
                    "is_test must be 1, since dropping elements is for training only");
  }
  void Infer(InferContext& ctx) const {
    ctx.SetOutput(0, ctx.InputType(0));
    ctx.SetOutput(1, DType::kBool, {0});
  }
};

DOPPIO_OPERATOR(Dropout)
    .Doc("Passes the input on, as dropout does at test time.")
    .Arg("is_test", &Dropout::is_test, "Must be 1.")
    .IgnoredArg("ratio")
    .With(DeclareView<Dropout>)
    .Traits(kPointwise)
    .OptionalOutput("mask", "An empty bool tensor.");

struct Reshape {
  std::optional<std::vector<int64_t>> shape;
  StatedQuantization stated;
  bool always_copy_zeros = false;

  void Configure(Setup& setup) const {
    DOPPIO_CHECK(shape.has_value() != (setup.spec().inputs.size() == 2),
                 "the new shape must come from either the argument shape or a second input");
  }
  void Infer(InferContext& ctx) const {
    const TensorType& x = ctx.InputType(0);
    stated.Check(x);
    ctx.SetOutput(0, Reshaped(x, Resolve(shape ? Shape(*shape) : ReadPerAxis(ctx, 1), x.shape)));
    ctx.SetOutput(1, shape ? DType::kInt64 : ctx.InputType(1).dtype, {x.rank()});
  }
  void Run(OpContext& ctx) const {
    if (!ctx.OutputIsUsed(1)) return;
    const Shape& old = ctx.InputShape(0);
    if (ctx.OutputType(1).dtype == DType::kInt64) {
      std::copy(old.begin(), old.end(), ctx.Output<int64_t>(1).begin());
      return;
    }
    for (int axis = 0; axis < old.rank(); ++axis) {
      DOPPIO_CHECK(old[axis] <= INT32_MAX, "the old shape ", old, " does not fit in int32");
      ctx.Output<int32_t>(1)[axis] = static_cast<int32_t>(old[axis]);
    }
  }

  // Replaces the zeros and the -1 in `wanted`.
  Shape Resolve(const Shape& wanted, const Shape& old) const {
    const int64_t size = old.size();
    const bool copies = size != 0 || always_copy_zeros;
    Shape result = wanted;
    int open_axis = -1;
    int64_t known = 1;
    for (int axis = 0; axis < result.rank(); ++axis) {
      if (result[axis] == 0 && copies && axis < old.rank()) result[axis] = old[axis];
      if (result[axis] == -1 && open_axis < 0) {
        open_axis = axis;
        continue;
      }
      DOPPIO_CHECK(result[axis] >= 0, "the shape ", wanted, " may hold one -1 and nothing lower");
      known = CheckedMultiply(known, result[axis]);
    }
    if (open_axis >= 0) {
      result[open_axis] = known == 0 ? 0 : size / known;
      known *= result[open_axis];
    }
    DOPPIO_CHECK(known == size, "the shape ", wanted, " does not fit the ", size,
                 " elements of the input ", old);
    return result;
  }
};

void DeclareReshape(const Declaration<Reshape>& op) {
  op.Doc("One dimension may be -1, which stands for whatever is left.")
      .Doc("A 0 stands for the input's dimension there, unless the input is empty.")
      .Arg("shape", &Reshape::shape, "The new shape, if there is no second input.")
      .Arg("always_copy_zeros", &Reshape::always_copy_zeros,
           "A 0 stands for the input's dimension also if the input is empty. Not in Caffe2.")
      .With(DeclareView<Reshape>)
      .OptionalInput("new_shape", types::kIndex, "The new shape.")
      .ShapeReads("new_shape")
      .OptionalOutput("old_shape", "The input's shape, as int64 or in the type of new_shape.")
      .States([](const Reshape& self) -> std::optional<traits::OutputRank> {
        if (!self.shape) return std::nullopt;
        return {{std::ssize(*self.shape)}};
      });
}

DOPPIO_OPERATOR(Reshape).Doc("Gives a tensor another shape of the same size.").With(DeclareReshape);

DOPPIO_OPERATOR_AS(Int8Reshape, Reshape{})
    .Doc("Gives a quantized tensor another shape of the same size.")
    .With(DeclareReshape)
    .With(&Reshape::stated, StatedQuantization::Declare);

struct Flatten {
  int64_t axis = 1;
  StatedQuantization stated;

  void Infer(InferContext& ctx) const {
    const TensorType& x = ctx.InputType(0);
    stated.Check(x);
    const int cut = axis == x.rank() ? x.rank() : x.shape.Axis(axis);
    ctx.SetOutput(0, Reshaped(x, {x.shape.Product(0, cut), x.shape.ProductFrom(cut)}));
  }
};

void DeclareFlatten(const Declaration<Flatten>& op) {
  op.Arg("axis", &Flatten::axis, "The axes before it make the rows, and the others the columns.")
      .With(DeclareView<Flatten>);
}

DOPPIO_OPERATOR(Flatten).Doc("Reshapes a tensor into a matrix.").With(DeclareFlatten);

DOPPIO_OPERATOR_AS(Int8Flatten, Flatten{})
    .Doc("Reshapes a quantized tensor into a matrix.")
    .With(DeclareFlatten)
    .With(&Flatten::stated, StatedQuantization::Declare);

struct FlattenToVec {
  void Infer(InferContext& ctx) const {
    ctx.SetOutput(0, Reshaped(ctx.InputType(0), {ctx.InputShape(0).size()}));
  }
};

DOPPIO_OPERATOR(FlattenToVec).Doc("Reshapes a tensor to one axis.").With(DeclareView<FlattenToVec>);

// The axes of size 1 that ExpandDims inserts and Squeeze removes.
struct UnitAxes {
  std::vector<int64_t> dims;

  void Configure(Setup&) {
    std::sort(dims.begin(), dims.end());
    dims.erase(std::unique(dims.begin(), dims.end()), dims.end());
    DOPPIO_CHECK(!dims.empty() && dims.front() >= 0,
                 "dims must list one or more axes, none of them negative, but is ", ToString(dims));
  }
  bool Lists(int axis) const { return std::binary_search(dims.begin(), dims.end(), axis); }
};

struct ExpandDims : UnitAxes {
  void Infer(InferContext& ctx) const {
    const TensorType& x = ctx.InputType(0);
    const int64_t rank = x.rank() + std::ssize(dims);
    DOPPIO_CHECK(dims.back() < rank, "axis ", dims.back(), " is out of range for an output of ",
                 rank, " dimensions");
    Shape shape;
    for (int axis = 0, next = 0; axis < rank; ++axis) {
      shape.Append(Lists(axis) ? 1 : x.shape[next++]);
    }
    ctx.SetOutput(0, Reshaped(x, shape));
  }
};

DOPPIO_OPERATOR(ExpandDims)
    .Doc("Inserts axes of size 1.")
    .RequiredArg("dims", &ExpandDims::dims, "Their positions in the output.")
    .With(DeclareView<ExpandDims>);

struct Squeeze : UnitAxes {
  void Infer(InferContext& ctx) const {
    const TensorType& x = ctx.InputType(0);
    for (const int64_t axis : dims) {
      DOPPIO_CHECK(x.shape[x.shape.Axis(axis)] == 1, "axis ", axis,
                   " must be of size 1, but the input is ", x.shape);
    }
    Shape shape;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!Lists(axis)) shape.Append(x.shape[axis]);
    }
    ctx.SetOutput(0, Reshaped(x, shape));
  }
};

DOPPIO_OPERATOR(Squeeze)
    .Doc("Removes axes of size 1.")
    .RequiredArg("dims", &Squeeze::dims, "Their positions in the input.")
    .With(DeclareView<Squeeze>);

struct PrependDim {
  int64_t dim_size = 0;

  void Validate() const { DOPPIO_CHECK(dim_size > 0, "dim_size must be positive, not ", dim_size); }
  void Infer(InferContext& ctx) const {
    const TensorType& x = ctx.InputType(0);
    DOPPIO_CHECK(x.rank() > 0 && x.shape[0] % dim_size == 0,
                 "the first dimension must be a multiple of dim_size ", dim_size,
                 ", but the input is ", x.shape);
    Shape shape{dim_size, x.shape[0] / dim_size};
    shape.Append(x.shape.dims().subspan(1));
    ctx.SetOutput(0, Reshaped(x, shape));
  }
};

DOPPIO_OPERATOR(PrependDim)
    .Doc("Splits the first axis in two.")
    .RequiredArg("dim_size", &PrependDim::dim_size, "The size of the outer one.")
    .With(DeclareView<PrependDim>);

struct MergeDim {
  void Infer(InferContext& ctx) const {
    const TensorType& x = ctx.InputType(0);
    DOPPIO_CHECK(x.rank() >= 2, "the input must have two or more axes, but is ", x.shape);
    Shape shape{x.shape.Product(0, 2)};
    shape.Append(x.shape.dims().subspan(2));
    ctx.SetOutput(0, Reshaped(x, shape));
  }
};

DOPPIO_OPERATOR(MergeDim).Doc("Merges the first two axes.").With(DeclareView<MergeDim>);

struct ResizeLike {
  void Infer(InferContext& ctx) const {
    const Shape &old = ctx.InputShape(0), &shape = ctx.InputShape(1);
    DOPPIO_CHECK(old.size() == shape.size(), "the inputs must have equally many elements, but are ",
                 old, " and ", shape);
    ctx.SetOutput(0, Reshaped(ctx.InputType(0), shape));
  }
};

DOPPIO_OPERATOR(ResizeLike)
    .Doc("Gives a tensor the shape of another of the same size.")
    .With(DeclareView<ResizeLike>)
    .Input("like", types::kTensor, "The tensor whose shape is taken.");

}  // namespace
}  // namespace doppio
