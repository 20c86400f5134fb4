// Joining tensors along an axis, and its inverse.

#include <algorithm>

#include "doppio/graph.h"
#include "doppio/traits.h"
#include "kernels/common/window.h"
#include "operators/common/feature_map_traits.h"
#include "operators/common/int8_traits.h"
#include "operators/shape/axis_pieces.h"
#include "operators/shape/shape_rules.h"

namespace doppio {
namespace {

// The arguments that name the axis.
struct AlongAxis {
  std::optional<int64_t> axis;
  Order order = Order::kNchw;
  bool add_axis = false;

  void Configure(Setup& setup) {
    DOPPIO_CHECK(!axis || setup.spec().FindArg("order") == nullptr,
                 "axis and order both name the axis; give one of them");
    if (axis) return;
    axis = order == Order::kNchw ? 1 : 3;
    add_axis = false;
  }
};

template <class Op>
void DeclareAxis(const Declaration<Op>& op) {
  op.Arg("axis", &Op::axis, "The axis. Without it, 1 for the order NCHW and 3 for NHWC.")
      .With(DeclareOrder<Op>);
}

struct Concat : AlongAxis {
  void Infer(InferContext& ctx) const {
    const TensorType& first = ctx.InputType(0);
    const TensorType piece = add_axis ? WithNewAxis(first) : first;
    const int joined = piece.shape.Axis(*axis);
    int64_t total = 0;
    bool one_format = true;
    for (int i = 0; i < ctx.input_count(); ++i) {
      const TensorType& x = ctx.InputType(i);
      bool fits = x.dtype == first.dtype && x.quantization == first.quantization &&
                  x.rank() == first.rank();
      for (int a = 0; fits && a < x.rank(); ++a) {
        fits = x.shape[a] == first.shape[a] || (a == joined && !add_axis);
      }
      DOPPIO_CHECK(fits, "the inputs must be alike", add_axis ? "" : " but for the joined axis",
                   ", yet ", Quoted(ctx.InputName(0)), " is ", first, " and ",
                   Quoted(ctx.InputName(i)), " is ", x);
      one_format = one_format && x.row_format == first.row_format;
      total = CheckedAdd(total, SizeOfPiece(ctx, i, joined));
    }
    TensorType y = WithAxisChanged(piece, joined, total);
    if (!one_format) y.row_format = RowFormat::kUnknown;
    ctx.SetOutput(0, y);
    ctx.SetOutput(1, DType::kInt32, {ctx.input_count()});

    AxisPieces& pieces = ctx.State<AxisPieces>();
    pieces.Start(y, joined);
    for (int i = 0; i < ctx.input_count(); ++i) {
      pieces.Add(SizeOfPiece(ctx, i, joined));
      if (y.dtype == DType::kString || pieces.width(i) == 0) continue;
      ctx.PlaceInput(i, pieces.offset(i), pieces.width(i), pieces.row_bytes());
    }
  }
  void Run(OpContext& ctx) const {
    const AxisPieces& pieces = ctx.State<AxisPieces>();
    std::byte* const whole = ctx.OutputBytes(0).data();
    pieces.Copy(ctx, true, [&](int i) {
      return ctx.InputIsPlaced(i)
                 ? AxisPieces::Ends{}
                 : AxisPieces::Ends{ctx.Input(i).bytes().data(), whole + pieces.offset(i)};
    });
    if (!ctx.OutputIsUsed(1)) return;
    const int joined = ctx.OutputShape(0).Axis(*axis);
    for (int i = 0; i < ctx.input_count(); ++i) {
      const int64_t size = SizeOfPiece(ctx, i, joined);
      DOPPIO_CHECK(size <= INT32_MAX, "split_info cannot hold the size ", size);
      ctx.Output<int32_t>(1)[i] = static_cast<int32_t>(size);
    }
  }

  int64_t SizeOfPiece(const CallContext& ctx, int i, int joined) const {
    return add_axis ? 1 : ctx.InputShape(i)[joined];
  }
  TensorType WithNewAxis(const TensorType& x) const {
    Shape shape = x.shape;
    shape.Append(1);
    int64_t* const first = &shape[0];
    std::rotate(first + shape.Axis(*axis), first + x.rank(), first + shape.rank());
    return Reshaped(x, shape);
  }
};

DOPPIO_OPERATOR(Concat)
    .Doc("Joins tensors along an axis. Where they can, their producers write straight into it.")
    .AlsoNamed("DepthConcat")
    .With(DeclareAxis<Concat>)
    .Arg("add_axis", &Concat::add_axis, "With axis: stack the inputs along a new axis there.")
    .Inputs("X", types::kTensor, "Tensors of one type, whose shapes differ on the axis only.")
    .Output("Y", "The joined tensor.")
    .OptionalOutput("split_info", "Each input's size on the axis, as int32, for Split.")
    .Traits(kGathersInputs)
    .States([](const Concat& op) {
      return op.add_axis ? std::nullopt : std::optional(traits::Joins{*op.axis});
    })
    .States([](const Concat& op) {
      return traits::Int8Form{.type = "Int8Concat",
                              .computes = true,
                              .all_inputs = true,
                              .args = {Argument::Int("axis", *op.axis),
                                       Argument::Int("add_axis", op.add_axis ? 1 : 0)}};
    })
    .States([](Concat& op, const Node& node) {
      return op.add_axis ? std::nullopt : traits::AlongAxis(*op.axis, node.inputs.size(), 1);
    });

// What the operators that cut a tensor share.
struct Cutting : AlongAxis {
  // Types the outputs, of which the i-th has `size_of(i)` indices of the axis.
  template <class F>
  void Cut(InferContext& ctx, const F& size_of) const {
    const TensorType& x = ctx.InputType(0);
    const int cut = x.shape.Axis(*axis);
    int64_t total = 0;
    for (int i = 0; i < ctx.output_count(); ++i) {
      DOPPIO_CHECK(size_of(i) >= 0, "output ", i, " cannot have the size ", size_of(i));
      total = CheckedAdd(total, size_of(i));
    }
    DOPPIO_CHECK(total == x.shape[cut], "the outputs' sizes sum to ", total, ", but axis ", cut,
                 " of the input ", x.shape, " has the size ", x.shape[cut]);
    Shape without_axis;
    for (int a = 0; add_axis && a < x.rank(); ++a) {
      if (a != cut) without_axis.Append(x.shape[a]);
    }
    AxisPieces& pieces = ctx.State<AxisPieces>();
    pieces.Start(x, cut);
    for (int i = 0; i < ctx.output_count(); ++i) {
      const int64_t size = size_of(i);
      const TensorType y = WithAxisChanged(x, cut, size);
      ctx.SetOutput(i, add_axis ? Reshaped(y, without_axis) : y);
      pieces.Add(size);
    }
  }
  void Run(OpContext& ctx) const {
    const AxisPieces& pieces = ctx.State<AxisPieces>();
    const std::byte* const whole = ctx.Input(0).bytes().data();
    pieces.Copy(ctx, false, [&](int i) {
      return ctx.OutputIsUsed(i)
                 ? AxisPieces::Ends{whole + pieces.offset(i), ctx.OutputBytes(i).data()}
                 : AxisPieces::Ends{};
    });
  }
};

struct Split : Cutting {
  std::vector<int64_t> split;
  bool uneven = false;

  void Infer(InferContext& ctx) const {
    const Shape& shape = ctx.InputShape(0);
    const int64_t size = shape[shape.Axis(*axis)], count = ctx.output_count();
    std::span<const int32_t> fed;
    if (ctx.input_count() == 2) {
      DOPPIO_CHECK(split.empty(), "the sizes come from the second input, so split must not be set");
      fed = ctx.InputValue(1).values<int32_t>();
    }
    if (ctx.input_count() == 1 && split.empty()) {
      DOPPIO_CHECK(uneven || size % count == 0, "an axis of size ", size, " cannot be cut into ",
                   count, " equal parts");
    } else {
      const int64_t given = std::ssize(fed) + std::ssize(split);
      DOPPIO_CHECK(given == count, "there are ", given, " sizes for ", count, " outputs");
    }
    const int64_t most = DivideUp(size, count);
    Cut(ctx, [&](int i) -> int64_t {
      const int64_t share = std::clamp<int64_t>(size - i * most, 0, most);
      return add_axis ? 1 : !fed.empty() ? fed[i] : !split.empty() ? split[i] : share;
    });
  }
};

DOPPIO_OPERATOR(Split)
    .Doc("Cuts a tensor into parts along an axis.")
    .AlsoNamed("DepthSplit")
    .With(DeclareAxis<Split>)
    .Arg("add_axis", &Split::add_axis, "With axis: give each index an output, without that axis.")
    .Arg("split", &Split::split, "Each part's size on the axis. By default they are equal.")
    .Arg("uneven", &Split::uneven,
         "Round the equal size up, and leave the last parts what remains. Not in Caffe2.")
    .Input("X", types::kTensor, "A tensor of any type.")
    .OptionalInput("split", types::kInt32, "The sizes, in place of the argument.")
    .ShapeReads("split")
    .Outputs("Y", "The parts.")
    .States([](const Split&) { return traits::Int8Form{.all_outputs = true}; })
    .States([](Split& op, const Node& node) {
      return op.add_axis ? std::nullopt : traits::AlongAxis(*op.axis, 1, node.outputs.size());
    });

struct SplitByLengths : Cutting {
  bool use_scaling_lengths = false;

  void Infer(InferContext& ctx) const {
    const std::span<const int32_t> lengths = ctx.InputValue(1).values<int32_t>();
    const int64_t count = ctx.output_count(), each = std::ssize(lengths) / count;
    DOPPIO_CHECK(each * count == std::ssize(lengths), lengths.size(),
                 " lengths cannot be shared equally among ", count, " outputs");
    const auto sum = [](std::span<const int32_t> values) {
      int64_t total = 0;
      for (const int32_t value : values) total = CheckedAdd(total, value);
      return total;
    };
    const Shape& shape = ctx.InputShape(0);
    const int64_t scale =
        use_scaling_lengths ? shape[shape.Axis(*axis)] / std::max<int64_t>(sum(lengths), 1) : 1;
    Cut(ctx, [&](int i) { return CheckedMultiply(scale, sum(lengths.subspan(i * each, each))); });
  }
};

DOPPIO_OPERATOR(SplitByLengths)
    .Doc("Cuts a tensor along an axis. Each output takes the next equally many of the lengths.")
    .With(DeclareAxis<SplitByLengths>)
    .Arg("use_scaling_lengths", &SplitByLengths::use_scaling_lengths,
         "Multiply the lengths by the whole number that makes them fill the axis.")
    .Input("X", types::kTensor, "A tensor of any type.")
    .Input("lengths", types::kInt32, "Sizes that sum to that of the axis.")
    .ShapeReads("lengths")
    .Outputs("Y", "The parts.");

}  // namespace
}  // namespace doppio
