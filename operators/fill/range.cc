#include <cmath>
#include <limits>

#include "doppio/operator.h"

namespace doppio {
namespace {

template <class T>
struct Progression {
  T start = 0, stop = 0, step = 1;

  // `input(i)` is the operator's i-th input, of `count`.
  template <class F>
  Progression(int count, const F& input) {
    const auto scalar = [&](int i) { return input(i).template values<T>()[0]; };
    if (count > 1) start = scalar(0);
    stop = scalar(count > 1 ? 1 : 0);
    if (count > 2) step = scalar(2);
  }

  int64_t Length() const {
    DOPPIO_CHECK(step != 0, "the step must not be 0");
    if (step > 0 ? stop <= start : stop >= start) return 0;
    if constexpr (std::is_integral_v<T>) {
      const auto from = static_cast<uint64_t>(start), to = static_cast<uint64_t>(stop);
      const auto stride = static_cast<uint64_t>(step);
      const uint64_t length =
          (step > 0 ? (to - from - 1) / stride : (from - to - 1) / (0 - stride)) + 1;
      DOPPIO_CHECK(std::in_range<int64_t>(length), "a range of ", length, " elements is too long");
      return static_cast<int64_t>(length);
    } else {
      const T length = std::ceil((stop - start) / step);
      DOPPIO_CHECK(length < 0x1p62, "cannot count from ", start, " to ", stop, " by ", step);
      return static_cast<int64_t>(length);
    }
  }

  T At(int64_t i) const {
    // The product alone may overflow, so integers take it modulo 2^64.
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    return static_cast<T>(static_cast<Wide>(i) * static_cast<Wide>(step) +
                          static_cast<Wide>(start));
  }
};

struct RangeOperator {
  void Infer(InferContext& ctx) const {
    const DType dtype = ctx.InputType(0).dtype;
    for (int i = 0; i < ctx.input_count(); ++i) {
      DOPPIO_CHECK(ctx.InputType(i).dtype == dtype && ctx.InputType(i).size() == 1,
                   Quoted(ctx.InputName(i)), " must be one ", dtype, " but is ", ctx.InputType(i));
    }
    const auto input = [&](int i) -> const Tensor& { return ctx.InputValue(i); };
    Dispatch<float, double, int32_t, int64_t>(dtype, [&]<class T>(T) {
      ctx.SetOutput(0, dtype, {Progression<T>(ctx.input_count(), input).Length()});
    });
  }

  void Run(OpContext& ctx) const {
    const auto input = [&](int i) -> const Tensor& { return ctx.Input(i); };
    Dispatch<float, double, int32_t, int64_t>(ctx.InputType(0).dtype, [&]<class T>(T) {
      const Progression<T> progression(ctx.input_count(), input);
      int64_t i = 0;
      for (T& value : ctx.Output<T>(0)) value = progression.At(i++);
    });
  }
};

constexpr TypeSet kBounds = types::kFloat | types::kDouble | types::kIndex;

DOPPIO_OPERATOR_AS(Range, RangeOperator{})
    .Doc("Counts from start up to, but not including, stop, as numpy.arange does.")
    .Input("start", kBounds, "The first value. If it is the only input, it is the stop instead.")
    .OptionalInput("stop", kBounds, "The limit.")
    .OptionalInput("step", kBounds, "The difference between neighbours; 1 if not given.")
    .ShapeReads("start")
    .ShapeReads("stop")
    .ShapeReads("step")
    .Output("output", "The values, of the inputs' type.");

}  // namespace
}  // namespace doppio
