// The operators that put a tensor's elements in another order.

#include <algorithm>

#include "doppio/traits.h"
#include "kernels/common/window.h"
#include "operators/common/int8_traits.h"
#include "operators/common/stated_quantization.h"
#include "operators/shape/shape_rules.h"
#include "operators/shape/strided_copy.h"

namespace doppio {
namespace {

// Makes output axis i the input's axis axes[i].
void Permute(InferContext& ctx, const Shape& axes) {
  const TensorType& x = ctx.InputType(0);
  const Shape strides = StridesOf(x.shape);
  TensorType y = x;
  StridedCopy& copy = ctx.State<StridedCopy>();
  copy.Start(x.dtype);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const auto source = static_cast<int>(axes[axis]);
    y.shape[axis] = x.shape[source];
    if (source == x.quantization.axis()) y.quantization = x.quantization.WithAxis(axis);
    if (source == x.rank() - 1 && source != axis) y.row_format = RowFormat::kUnknown;
    copy.Add(x.shape[source], strides[source]);
  }
  copy.Finish();
  ctx.SetOutput(0, y);
}

template <class Op>
void DeclarePorts(const Declaration<Op>& op) {
  op.Input("X", types::kTensor, "A tensor of any type.")
      .Output("Y", "Its elements, reordered.")
      .States([](const Op&) { return traits::Int8Form{}; });
}

struct Transpose : CopyingOperator {
  std::vector<int64_t> axes;
  StatedQuantization stated;

  void Validate() const {
    std::vector<int64_t> sorted = axes;
    std::sort(sorted.begin(), sorted.end());
    for (int64_t i = 0; i < std::ssize(sorted); ++i) {
      DOPPIO_CHECK(sorted[i] == i, "axes must hold each number from 0 to ", axes.size() - 1,
                   " once, but is ", ToString(axes));
    }
  }
  void Infer(InferContext& ctx) const {
    const TensorType& x = ctx.InputType(0);
    stated.Check(x);
    DOPPIO_CHECK(axes.empty() || std::ssize(axes) == x.rank(), "axes lists ", axes.size(),
                 " axes, but the input is ", x.shape);
    Shape order(axes);
    while (order.rank() < x.rank()) order.Append(x.rank() - 1 - order.rank());
    Permute(ctx, order);
  }
};

void DeclareTranspose(const Declaration<Transpose>& op) {
  op.Arg("axes", &Transpose::axes, "The input's axis for each of the output's. None reverses them.")
      .With(DeclarePorts<Transpose>);
}

DOPPIO_OPERATOR(Transpose)
    .Doc("Permutes a tensor's axes.")
    .With(DeclareTranspose)
    .States([](const Transpose& op) -> std::optional<traits::MovesChannels> {
      if (op.axes == std::vector<int64_t>{0, 2, 3, 1}) return {{Order::kNhwc}};
      if (op.axes == std::vector<int64_t>{0, 3, 1, 2}) return {{Order::kNchw}};
      return std::nullopt;
    });

DOPPIO_OPERATOR_AS(Int8Transpose, Transpose{})
    .Doc("Permutes a quantized tensor's axes.")
    .With(DeclareTranspose)
    .With(&Transpose::stated, StatedQuantization::Declare);

struct MoveChannels : CopyingOperator {
  Order to = Order::kNchw;

  void Infer(InferContext& ctx) const {
    const int rank = ctx.InputType(0).rank();
    DOPPIO_CHECK(rank >= 3, "the input must have three or more axes, but is ", ctx.InputShape(0));
    Shape axes;
    for (int axis = 0; axis < rank; ++axis) axes.Append(axis);
    int64_t* const first = &axes[0];
    std::rotate(first + 1, first + (to == Order::kNhwc ? 2 : rank - 1), first + rank);
    Permute(ctx, axes);
  }
};

void DeclareMoveChannels(const Declaration<MoveChannels>& op) {
  op.With(DeclarePorts<MoveChannels>).States([](const MoveChannels& self) {
    return traits::MovesChannels{self.to};
  });
}

DOPPIO_OPERATOR_AS(NCHW2NHWC, MoveChannels{{}, Order::kNhwc})
    .Doc("Moves the channels from the second axis to the last.")
    .With(DeclareMoveChannels);

DOPPIO_OPERATOR_AS(NHWC2NCHW, MoveChannels{{}, Order::kNchw})
    .Doc("Moves the channels from the last axis to the second.")
    .With(DeclareMoveChannels);

struct ChannelShuffle : CopyingOperator {
  int64_t group = 1;
  Order order = Order::kNchw;
  StatedQuantization stated;

  void Configure(Setup& setup) {
    DOPPIO_CHECK(group > 0, "group must be positive, not ", group);
    // That engine keeps the input's quantization whatever the net states.
    if (setup.spec().engine == "DNNLOWP") stated = {};
  }
  void Infer(InferContext& ctx) const {
    const TensorType& x = ctx.InputType(0);
    stated.Check(x);
    const int axis = ChannelAxis(x.shape, order);
    const int64_t channels = x.shape[axis];
    DOPPIO_CHECK(channels % group == 0, "group ", group, " must divide the ", channels,
                 " channels of the input ", x.shape);
    ctx.SetOutput(0, WithAxisChanged(x, axis, channels));
    const int64_t inner = x.shape.ProductFrom(axis + 1), image = x.shape.ProductFrom(axis);
    StridedCopy& copy = ctx.State<StridedCopy>();
    copy.Start(x.dtype);
    copy.Add(inner, 1);
    copy.Add(std::min(group, channels), image / group);  // Any group divides no channels.
    copy.Add(channels / group, inner);
    copy.Add(x.shape.Product(0, axis), image);
    copy.Finish();
  }
};

void DeclareChannelShuffle(const Declaration<ChannelShuffle>& op) {
  op.Doc("The first channel of each group comes first, then the second of each, and so on.")
      .Arg("group", &ChannelShuffle::group, "The number of groups.")
      .With(TakesOrder<ChannelShuffle>)
      .IgnoredArg("kernel")
      .With(DeclarePorts<ChannelShuffle>);
}

DOPPIO_OPERATOR(ChannelShuffle).Doc("Interleaves groups of channels.").With(DeclareChannelShuffle);

DOPPIO_OPERATOR_AS(Int8ChannelShuffle, ChannelShuffle{})
    .Doc("Interleaves groups of a quantized tensor's channels.")
    .With(DeclareChannelShuffle)
    .With(&ChannelShuffle::stated, StatedQuantization::Declare);

}  // namespace
}  // namespace doppio
