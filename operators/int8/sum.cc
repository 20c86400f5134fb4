#include <algorithm>
#include <cmath>
#include <optional>
#include <string>

#include "doppio/rewrite.h"
#include "operators/int8/output_codes.h"

namespace doppio {
namespace {

// The constants with which Caffe2's default engine adds two tensors, if it takes their scales.
std::optional<kernels::FixedPointSum> InFixedPoint(const Quantization& a, const Quantization& b,
                                                   const Quantization& to) {
  const float a_ratio = ScaleRatio(a.scale(), to), b_ratio = ScaleRatio(b.scale(), to);
  const float larger = std::max(a_ratio, b_ratio);
  if (larger < 0x1p-10F || larger >= 0x1p8F) return std::nullopt;
  const int shift = 21 - std::ilogb(larger);  // The larger factor has 22 bits.
  const auto factor = [unit = static_cast<float>(int64_t{1} << shift)](float ratio) {
    return static_cast<int32_t>(std::lrint(ratio * unit));
  };
  return {{factor(a_ratio), factor(b_ratio),
           -(factor(a_ratio) * a.zero_point() + factor(b_ratio) * b.zero_point()), shift}};
}

struct Int8Sum {
  OutputCodes output{};
  bool broadcast = false;
  int64_t axis = -1;
  std::string axis_str{};

  void Configure(Setup& setup) {
    output.Configure(setup);
    DOPPIO_CHECK(axis_str.empty(), "axis_str is not supported: give axis");
  }

  // How often each element of B repeats in a row when it is broadcast to A's shape.
  int64_t Repeats(const Shape& a, const Shape& b) const {
    const int64_t first = axis == -1 ? a.rank() - b.rank() : axis;
    DOPPIO_CHECK(first >= 0 && first <= a.rank() - b.rank(), "cannot broadcast ", b, " to ", a,
                 " from axis ", first);
    int begin = 0, end = b.rank();
    while (begin < end && b[begin] == 1) ++begin;
    while (begin < end && b[end - 1] == 1) --end;
    const auto shift = static_cast<int>(first);
    DOPPIO_CHECK(b.Slice(begin, end) == a.Slice(shift + begin, shift + end), "cannot broadcast ", b,
                 " to ", a, " from axis ", first);
    return a.ProductFrom(shift + end);
  }

  void Infer(InferContext& ctx) const {
    const Shape& shape = ctx.InputShape(0);
    for (int i = 0; i < ctx.input_count(); ++i) {
      ActivationQuantization(ctx, i);
      if (broadcast && i == 1) {
        Repeats(shape, ctx.InputShape(1));
      } else {
        DOPPIO_CHECK(ctx.InputShape(i) == shape, "\"", ctx.InputName(0), "\" has the shape ", shape,
                     " but \"", ctx.InputName(i), "\" has ", ctx.InputShape(i));
      }
    }
    ctx.SetOutput(0, DType::kUint8, shape, output.Computed());
  }

  void Run(OpContext& ctx) const {
    const std::span<const uint8_t> last = ctx.Input<uint8_t>(ctx.input_count() - 1);
    const int64_t size = ctx.InputShape(0).size();
    if (size == 0) return;
    if (std::ssize(last) == size) return Add(ctx, last.data());
    const Scratch<uint8_t> repeated(size);
    const int64_t repeats = Repeats(ctx.InputShape(0), ctx.InputShape(1));
    uint8_t* end = repeated.data();
    for (const uint8_t code : last) end = std::fill_n(end, repeats, code);
    for (int64_t done = end - repeated.data(); done < size; done *= 2) {
      std::copy_n(repeated.data(), std::min(done, size - done), repeated.data() + done);
    }
    Add(ctx, repeated.data());
  }

  // `last` stands for the codes of the last input.
  void Add(OpContext& ctx, const uint8_t* last) const {
    const Quantization& to = ctx.OutputType(0).quantization;
    const std::span<uint8_t> y = ctx.Output<uint8_t>(0);
    const int64_t grain = RoundUp(GrainForBytes(4 * ctx.input_count()), 64);
    const auto fixed =
        output.dnnlowp || ctx.input_count() != 2
            ? std::nullopt
            : InFixedPoint(ctx.InputType(0).quantization, ctx.InputType(1).quantization, to);
    if (fixed) {
      return ctx.ParallelFor(std::ssize(y), grain, [&](Range part) {
        kernels::AddCodesInFixedPoint(ctx.Input<uint8_t>(0).data() + part.begin, last + part.begin,
                                      *fixed, output.RangeIn(to), part.Of(y));
      });
    }
    const Scratch<kernels::Addend> addends(ctx.input_count());
    float constant = 0;
    for (int i = 0; i < ctx.input_count(); ++i) {
      const Quantization& from = ctx.InputType(i).quantization;
      const float ratio = ScaleRatio(from.scale(), to);
      addends.data()[i] = {ctx.Input<uint8_t>(i).data(), ratio};
      constant -= ratio * static_cast<float>(from.zero_point());
    }
    addends.span().back().codes = last;
    ctx.ParallelFor(std::ssize(y), grain, [&](Range part) {
      kernels::AddCodes(addends.span(), part.begin, constant, output.RangeIn(to), part.Of(y));
    });
  }
};

void DeclareSum(const Declaration<Int8Sum>& op) {
  op.With(&Int8Sum::output, OutputCodes::Declare)
      .IgnoredArg("order")
      .Inputs("X", types::kQuantizedUint8, "Tensors of one shape, each with its own quantization.")
      .Output("Y", "The sum.")
      .AllowInPlace("X", "Y");
}

void DeclareAdd(const Declaration<Int8Sum>& op) {
  op.With(&Int8Sum::output, OutputCodes::Declare)
      .Arg("broadcast", &Int8Sum::broadcast, "Lets B match just a run of A's dimensions.")
      .Arg("axis", &Int8Sum::axis, "Where that run begins; -1 makes it A's last dimensions.")
      .Arg("axis_str", &Int8Sum::axis_str, "Not supported.")
      .IgnoredArg("order")
      .Input("A", types::kQuantizedUint8, "A quantized tensor.")
      .Input("B", types::kQuantizedUint8, "Of A's shape, unless `broadcast` is set.")
      .Output("Y", "The sum.")
      .AllowInPlace("A", "Y")
      .AllowInPlace("B", "Y");
}

DOPPIO_OPERATOR(Int8Sum).Doc("Adds quantized tensors, and rounds once.").With(DeclareSum);
DOPPIO_OPERATOR_AS(Int8SumRelu, Int8Sum{{.relu = true}})
    .Doc("Int8Sum, then Int8Relu.")
    .With(DeclareSum);
DOPPIO_OPERATOR_AS(Int8Add, Int8Sum{}).Doc("Adds two quantized tensors.").With(DeclareAdd);
DOPPIO_OPERATOR_AS(Int8AddRelu, Int8Sum{{.relu = true, .engines = Engines::kNone}})
    .Doc("Int8Add, then Int8Relu.")
    .With(DeclareAdd);

void AbsorbReluIntoInt8Sums(Graph& graph) { AbsorbInt8Relu(graph, OutputCodesOf<Int8Sum>); }
DOPPIO_REWRITE(Phase::kAbsorb, AbsorbReluIntoInt8Sums);

}  // namespace
}  // namespace doppio
