// The elementwise operators whose inputs line up by rules of their own.

#include "doppio/traits.h"
#include "kernels/common/window.h"
#include "operators/common/int8_traits.h"
#include "operators/elementwise/formula.h"

namespace doppio::elementwise {
namespace {

using enum kernels::ElementFunction;

struct Fold {
  Function function = kAdd;
  bool mean = false;

  Term Write(Formula& f) const {
    const int count = f.input_count();
    for (int i = 1; i < count; ++i) f.ExpectSameType(0, i);
    Term result = f.Input(0);
    int i = 1;
    if (function == kAdd && result.dtype == DType::kFloat) {
      for (; i + 1 < count; i += 2) result = f.Apply(kAddThree, result, f.Input(i), f.Input(i + 1));
    }
    for (; i < count; ++i) result = f.Apply(function, result, f.Input(i));
    return mean && count > 1 ? f.ApplyWith(kScale, result, 1.0 / count) : result;
  }
};

auto ManyInputs(TypeSet types) {
  return [types](const Declaration<Elementwise<Fold>>& op) {
    op.Inputs("X", types, "Tensors of one type and shape.")
        .Output("Y", "The result at each position.")
        .AllowInPlace("X", "Y")
        .Traits(kPointwise);
  };
}

DOPPIO_ELEMENTWISE(Sum, Fold{kAdd})
    .Doc("Adds tensors, from the first to the last.")
    .AlsoNamed("SumInt")
    .With(ManyInputs(kNumber))
    .States([](const Fold&) { return traits::Addition{}; })
    .States([](const Fold&) {
      return traits::Int8Form{"Int8Sum", /*computes=*/true, /*all_inputs=*/true};
    });

DOPPIO_ELEMENTWISE(Mean, Fold{kAdd, true}).Doc("Averages tensors.").With(ManyInputs(kReal));

DOPPIO_ELEMENTWISE(Max, Fold{kMax})
    .Doc("Takes the greatest value. A NaN in the first input stays; one in any other is skipped.")
    .With(ManyInputs(types::kFloat));

DOPPIO_ELEMENTWISE(Min, Fold{kMin})
    .Doc("Takes the least value. A NaN in the first input stays; one in any other is skipped.")
    .With(ManyInputs(types::kFloat));

struct WeightedSum {
  void Configure(Setup& setup) const {
    DOPPIO_CHECK(setup.spec().inputs.size() % 2 == 0,
                 "each tensor needs a weight, but the number of inputs is ",
                 setup.spec().inputs.size());
  }
  Term Write(Formula& f) const {
    Term sum;
    for (int i = 0; i < f.input_count(); i += 2) {
      DOPPIO_CHECK(f.InputShape(i).size() == f.shape().size(),
                   "the tensors must have equally many elements, but ", f.Describe(0), " and ",
                   f.Describe(i));
      DOPPIO_CHECK(f.InputShape(i + 1).size() == 1, "a weight must have one element, but ",
                   f.Describe(i + 1));
      sum = i == 0 ? f.Apply(kMul, f.Input(i), f.Broadcast(i + 1, 0))
                   : f.Apply(kAddWeighted, sum, f.Input(i), f.Single(i + 1));
    }
    return sum;
  }
};

DOPPIO_ELEMENTWISE(WeightedSum, WeightedSum{})
    .Doc("Computes X0 * w0 + X1 * w1 and so on.")
    .Inputs("X", types::kFloat, "Tensors of one size, each followed by its weight, of one element.")
    .Output("Y", "The sum, in the shape of the first.")
    .AllowInPlace("X", "Y");

struct Select {
  bool broadcast_on_rows = false;

  Term Write(Formula& f) const {
    f.ExpectSameType(1, 2);
    const Shape &condition = f.InputShape(0), &shape = f.InputShape(1);
    const bool fits = broadcast_on_rows
                          ? condition.rank() == 1 && shape.rank() > 0 && condition[0] == shape[0]
                          : condition == shape;
    DOPPIO_CHECK(fits, "there must be one condition for each ",
                 broadcast_on_rows ? "row" : "element", ", but ", f.Describe(0), " and ",
                 f.Describe(1));
    f.SetShape(shape);
    return f.Apply(kSelect, f.Input(1), f.Input(2), f.Broadcast(0, AxisSet{1}));
  }
};

void DeclareSelection(const Declaration<Elementwise<Select>>& op) {
  op.Input("condition", types::kBool, "Which to take.")
      .Input("X", types::kNumeric, "The values for true.")
      .Input("Y", types::kNumeric, "The values for false, of the same type and shape.")
      .Output("Z", "The chosen values.")
      .AllowInPlace("X", "Z")
      .AllowInPlace("Y", "Z");
}

DOPPIO_ELEMENTWISE(Where, Select{})
    .Doc("Takes each element from one of two tensors.")
    .Arg("broadcast_on_rows", &Select::broadcast_on_rows,
         "There is one condition for each index of the first axis.")
    .With(DeclareSelection);

DOPPIO_ELEMENTWISE(Conditional, Select{true})
    .Doc("Takes each index of the first axis from one of two tensors.")
    .With(DeclareSelection);

struct PRelu {
  Order order = Order::kNchw;

  Term Write(Formula& f) const {
    const int64_t slopes = f.InputShape(1).size();
    if (slopes == 1) return f.Apply(kPRelu, f.Input(0), f.Broadcast(1, 0));
    const bool only_channels = f.shape().rank() == 1 && order == Order::kNhwc;
    const int axis = only_channels ? 0 : ChannelAxis(f.shape(), order);
    DOPPIO_CHECK(slopes == f.shape()[axis],
                 "there must be one slope, or one for each channel, but ", f.Describe(0), " and ",
                 f.Describe(1));
    return f.Apply(kPRelu, f.Input(0), f.Broadcast(1, AxisSet{1} << axis));
  }
};

DOPPIO_ELEMENTWISE(PRelu, PRelu{})
    .Doc("Gives slope * x where x is negative, and x elsewhere.")
    .With(TakesOrder<Elementwise<PRelu>>)
    .With(FirstInput(types::kFloat))
    .Input("slope", types::kFloat, "One for all, or one for each channel.");

struct BatchBoxCox {
  Term Write(Formula& f) const {
    DOPPIO_CHECK(f.shape().rank() > 0, "the data must have rows, but ", f.Describe(0));
    for (const int i : {1, 2}) {
      f.ExpectSameDType(0, i);
      DOPPIO_CHECK(f.shape()[0] == 0 || f.InputShape(i).size() == f.shape().ProductFrom(1),
                   "there must be a lambda for each element of a row, but ", f.Describe(0), " and ",
                   f.Describe(i));
    }
    constexpr AxisSet kWithinRow = ~AxisSet{1};
    return f.Apply(kBoxCox, f.Input(0), f.Broadcast(1, kWithinRow), f.Broadcast(2, kWithinRow));
  }
};

DOPPIO_ELEMENTWISE(BatchBoxCox, BatchBoxCox{})
    .Doc("Computes (t^lambda1 - 1) / lambda1, or log(t) where lambda1 is 0.")
    .Doc("Here t is max(x + lambda2, 1e-6).")
    .IgnoredArg("min_block_size")
    .With(FirstInput(kReal))
    .Input("lambda1", kReal, "The exponent for each element of a row.")
    .Input("lambda2", kReal, "The offset for each element of a row.");

}  // namespace
}  // namespace doppio::elementwise
