// Elementwise operators that Caffe2 has for single uses, each a step or two of the others.

#include "operators/elementwise/formula.h"

namespace doppio::elementwise {
namespace {

using enum kernels::ElementFunction;

struct StumpFunc {
  float threshold = 0, low_value = 0, high_value = 0;

  Term Write(Formula& f) const {
    const Term x = f.Input(0);
    const Term is_low = f.Apply(kLessOrEqual, x, f.ApplyWith(kFill, x, threshold));
    return f.Apply(kSelect, f.ApplyWith(kFill, x, low_value), f.ApplyWith(kFill, x, high_value),
                   is_low);
  }
};

DOPPIO_ELEMENTWISE(StumpFunc, StumpFunc{})
    .Doc("Gives one value where x <= threshold, and another elsewhere.")
    .Arg("threshold", &StumpFunc::threshold, "The greatest x that counts as low.")
    .Arg("low_value", &StumpFunc::low_value, "The result for a low x.")
    .Arg("high_value", &StumpFunc::high_value, "The result for any other.")
    .With(OneInput(types::kFloat));

struct RowMul {
  Term Write(Formula& f) const {
    DOPPIO_CHECK(f.shape().rank() > 0 && f.InputShape(1).size() == f.shape()[0],
                 "there must be a factor for each row, but ", f.Describe(0), " and ",
                 f.Describe(1));
    return f.Apply(kMul, f.Input(0), f.Broadcast(1, AxisSet{1}));
  }
};

DOPPIO_ELEMENTWISE(RowMul, RowMul{})
    .Doc("Multiplies each index of the first axis by its own factor.")
    .With(FirstInput(types::kFloat))
    .Input("factors", types::kFloat, "One for each row.");

struct NormalizePlanarYUV {
  Term Write(Formula& f) const {
    DOPPIO_CHECK(f.shape().rank() == 4, "the images must be NCHW, but ", f.Describe(0));
    for (const int i : {1, 2}) {
      DOPPIO_CHECK(f.InputShape(i) == Shape({1, f.shape()[1]}),
                   "the statistics must be [1, channels], but ", f.Describe(0), " and ",
                   f.Describe(i));
    }
    constexpr AxisSet kChannels = 2;
    return f.Apply(kDiv, f.Apply(kSub, f.Input(0), f.Broadcast(1, kChannels)),
                   f.Broadcast(2, kChannels));
  }
};

DOPPIO_ELEMENTWISE(NormalizePlanarYUV, NormalizePlanarYUV{})
    .Doc("Computes (x - mean) / deviation for each channel of NCHW images.")
    .With(FirstInput(types::kFloat))
    .Input("mean", types::kFloat, "[1, channels].")
    .Input("deviation", types::kFloat, "[1, channels].");

struct SumRelu {
  Term Write(Formula& f) const {
    Term sum = f.Input(0);
    for (int i = 1; i < f.input_count(); ++i) {
      f.ExpectSameType(0, i);
      sum = f.Apply(kAdd, sum, f.Input(i));
    }
    if (sum.dtype == DType::kFloat) return f.Apply(kRelu, sum);
    const Term zero = f.Apply(kSub, sum, sum);
    return f.Apply(kSelect, zero, sum, f.Apply(kLess, sum, zero));
  }
};

DOPPIO_ELEMENTWISE(SumRelu, SumRelu{})
    .Doc("Sum followed by Relu.")
    .Traits(kPointwise)
    .Inputs("X", types::kFloat | types::kIndex, "Tensors of one type and shape.")
    .Output("Y", "The result at each position.")
    .AllowInPlace("X", "Y");

}  // namespace
}  // namespace doppio::elementwise
