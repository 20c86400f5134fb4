#include <algorithm>

#include "doppio/graph.h"
#include "doppio/traits.h"
#include "operators/common/int8_traits.h"
#include "operators/common/stated_quantization.h"
#include "operators/shape/shape_rules.h"
#include "operators/shape/strided_copy.h"

namespace doppio {
namespace {

struct Slice : CopyingOperator {
  std::optional<std::vector<int64_t>> starts, ends;
  std::optional<int64_t> dim;
  int64_t start_idx = 0, end_idx = -1;
  StatedQuantization stated;

  void Configure(Setup& setup) {
    if (dim && !starts && !ends) {
      DOPPIO_CHECK(*dim >= 0 && *dim < kMaxRank, "dim must be an axis from 0 on, not ", *dim);
      starts.emplace(*dim, 0).push_back(start_idx);
      ends.emplace(*dim, -1).push_back(end_idx);
    }
    const size_t inputs = setup.spec().inputs.size();
    DOPPIO_CHECK(inputs == 3 || (inputs == 1 && starts && ends),
                 "starts and ends must be given, as two arguments or as two inputs");
  }
  void Infer(InferContext& ctx) const {
    const TensorType& x = ctx.InputType(0);
    stated.Check(x);
    const bool from_inputs = ctx.input_count() == 3;
    const Shape first = from_inputs ? ReadPerAxis(ctx, 1) : Shape(*starts);
    const Shape last = from_inputs ? ReadPerAxis(ctx, 2) : Shape(*ends);
    DOPPIO_CHECK(first.rank() == last.rank() && first.rank() <= x.rank(), "starts ", first,
                 " and ends ", last, " must be equally long, and no longer than the shape ",
                 x.shape);
    const Shape strides = StridesOf(x.shape);
    TensorType y = x;
    int64_t offset = 0;
    for (int axis = 0; axis < first.rank(); ++axis) {
      const int64_t size = x.shape[axis];
      if (size == 0) continue;
      const auto resolve = [size](int64_t i) { return i < 0 ? i + 1 + size : std::min(i, size); };
      const int64_t begin = resolve(first[axis]), end = resolve(last[axis]);
      DOPPIO_CHECK(0 <= begin && begin <= end, "start ", first[axis], " and end ", last[axis],
                   " are no range of axis ", axis, " of the shape ", x.shape);
      if (end - begin != size) y = WithAxisChanged(y, axis, end - begin);
      offset += begin * strides[axis];
    }
    ctx.SetOutput(0, y);
    ctx.SetBytes(2 * static_cast<double>(y.bytes()));
    StridedCopy& copy = ctx.State<StridedCopy>();
    copy.Start(x.dtype, offset);
    for (int axis = x.rank() - 1; axis >= 0; --axis) copy.Add(y.shape[axis], strides[axis]);
    copy.Finish();
  }
};

std::optional<traits::ChannelsLast> ChannelsLastForm(Slice& op, const Node& node) {
  if (node.inputs.size() != 1 || op.starts->size() != 4 || op.ends->size() != 4)
    return std::nullopt;
  return traits::ChannelsLast{[&op] {
    for (auto* list : {&*op.starts, &*op.ends}) {
      std::rotate(list->begin() + 1, list->begin() + 2, list->end());
    }
  }};
}

void DeclareSlice(const Declaration<Slice>& op) {
  op.Doc("Ends are excluded. An index of -1 is one past the last element, and -2 is the last.")
      .Doc("Indices past the end are the end, and axes that are not listed are taken whole.")
      .Arg("starts", &Slice::starts, "The first index on each axis, if there is one input.")
      .Arg("ends", &Slice::ends, "The end on each axis, if there is one input.")
      .Input("X", types::kTensor, "A tensor of any type.")
      .OptionalInput("starts", types::kIndex, "The first index on each axis.")
      .OptionalInput("ends", types::kIndex, "The end on each axis.")
      .ShapeReads("starts")
      .ShapeReads("ends")
      .Output("Y", "The part within those bounds.")
      .States(ChannelsLastForm)
      .States([](const Slice&) { return traits::Int8Form{}; });
}

DOPPIO_OPERATOR(Slice).Doc("Takes a range of indices on each axis.").With(DeclareSlice);

DOPPIO_OPERATOR_AS(Int8Slice, Slice{})
    .Doc("Takes a range of indices on each axis of a quantized tensor.")
    .With(DeclareSlice)
    .Arg("dim", &Slice::dim, "Without starts and ends, the one axis to cut.")
    .Arg("start_idx", &Slice::start_idx, "The first index on that axis.")
    .Arg("end_idx", &Slice::end_idx, "The end on that axis.")
    .With(&Slice::stated, StatedQuantization::Declare);

}  // namespace
}  // namespace doppio
