#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>

#include "core/base/error_kind.h"
#include "operators/int8/output_codes.h"
#include "operators/shape/strided_copy.h"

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
  bool as_numpy = false;

  using Repetitions = std::array<StridedCopy, 2>;  // They broadcast A and B.

  void Configure(Setup& setup) {
    output.Configure(setup);
    DOPPIO_CHECK_AS(kUnsupported, axis_str.empty(), "axis_str is not supported: give axis");
    if (!broadcast && !as_numpy) setup.AddTraits(kPointwise);
  }

  // The axis of the output at which B begins, when it matches a run of A's dimensions.
  int FirstAxisOfB(const Shape& a, const Shape& b) const {
    const int64_t first = axis == -1 ? a.rank() - b.rank() : axis;
    DOPPIO_CHECK(first >= 0 && first <= a.rank() - b.rank(), "cannot broadcast ", b, " to ", a,
                 " from axis ", first);
    int begin = 0, end = b.rank();
    while (begin < end && b[begin] == 1) ++begin;
    while (begin < end && b[end - 1] == 1) --end;
    const auto shift = static_cast<int>(first);
    DOPPIO_CHECK(b.Slice(begin, end) == a.Slice(shift + begin, shift + end), "cannot broadcast ", b,
                 " to ", a, " from axis ", first);
    return shift;
  }

  static Shape BroadcastShape(const Shape& a, const Shape& b) {
    const Shape& shorter = a.rank() < b.rank() ? a : b;
    Shape shape = a.rank() < b.rank() ? b : a;
    for (int i = 0; i < shorter.rank(); ++i) {
      int64_t& dim = shape[shape.rank() - shorter.rank() + i];
      DOPPIO_CHECK(dim == shorter[i] || dim == 1 || shorter[i] == 1, "the shapes ", a, " and ", b,
                   " cannot be broadcast together");
      if (dim == 1) dim = shorter[i];
    }
    return shape;
  }

  void Infer(InferContext& ctx) const {
    const Shape& a = ctx.InputShape(0);
    const Shape shape = as_numpy ? BroadcastShape(a, ctx.InputShape(1)) : a;
    ctx.SetOutput(0, DType::kUint8, shape, output.Computed());
    for (int i = 0; i < ctx.input_count(); ++i) {
      ActivationQuantization(ctx, i);
      const Shape& own = ctx.InputShape(i);
      if (!as_numpy && !(broadcast && i == 1)) {
        DOPPIO_CHECK(own == a, Quoted(ctx.InputName(0)), " has the shape ", a, " but ",
                     Quoted(ctx.InputName(i)), " has ", own);
        continue;
      }
      const int first = as_numpy ? shape.rank() - own.rank() : FirstAxisOfB(a, own);
      const Shape strides = StridesOf(own);
      StridedCopy& copy = ctx.State<Repetitions>()[i];
      copy.Start(DType::kUint8);
      for (int to = shape.rank() - 1; to >= 0; --to) {
        const int from = to - first;
        copy.Add(shape[to], from >= 0 && from < own.rank() && own[from] != 1 ? strides[from] : 0);
      }
      copy.Finish();
    }
  }

  void Run(OpContext& ctx) const {
    const int64_t size = ctx.OutputShape(0).size();
    if (size == 0) return;
    const auto room = [&](int i) { return ctx.InputShape(i).size() == size ? 0 : size; };
    const auto codes = [&](int i, const Scratch<uint8_t>& repeated) -> const uint8_t* {
      if (repeated.span().empty()) return ctx.Input<uint8_t>(i).data();
      ctx.State<Repetitions>()[i].Run(ctx, ctx.Input(i).bytes().data(),
                                      std::as_writable_bytes(repeated.span()).data());
      return repeated.data();
    };
    const int last = ctx.input_count() - 1;
    const Scratch<uint8_t> first_repeated(room(0)), last_repeated(room(last));
    Add(ctx, codes(0, first_repeated), codes(last, last_repeated));
  }

  // `first` and `last` stand for the codes of the first and the last input.
  void Add(OpContext& ctx, const uint8_t* first, const uint8_t* last) const {
    const Quantization& to = ctx.OutputType(0).quantization;
    const std::span<uint8_t> y = ctx.Output<uint8_t>(0);
    const int64_t grain = RoundUp(GrainForBytes(4 * ctx.input_count()), 64);
    const auto fixed =
        output.dnnlowp || ctx.input_count() != 2
            ? std::nullopt
            : InFixedPoint(ctx.InputType(0).quantization, ctx.InputType(1).quantization, to);
    if (fixed) {
      return ctx.ParallelFor(std::ssize(y), grain, [&](Range part) {
        kernels::AddCodesInFixedPoint(first + part.begin, last + part.begin, *fixed,
                                      output.RangeIn(to), part.Of(y));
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
    addends.span().front().codes = first;
    addends.span().back().codes = last;
    ctx.ParallelFor(std::ssize(y), grain, [&](Range part) {
      kernels::AddCodes(addends.span(), part.begin, constant, output.RangeIn(to), part.Of(y));
    });
  }
};

void DeclareSum(const Declaration<Int8Sum>& op) {
  op.With(&Int8Sum::output, OutputCodes::Declare)
      .With(&Int8Sum::output, AbsorbsInt8Relu)
      .IgnoredArg("order")
      .Inputs("X", types::kQuantizedUint8, "Tensors of one shape, each with its own quantization.")
      .Output("Y", "The sum.")
      .AllowInPlace("X", "Y");
}

void DeclareAdd(const Declaration<Int8Sum>& op) {
  op.With(&Int8Sum::output, OutputCodes::Declare)
      .With(&Int8Sum::output, AbsorbsInt8Relu)
      .Arg("broadcast", &Int8Sum::broadcast, "Lets B match just a run of A's dimensions.")
      .Arg("axis", &Int8Sum::axis, "Where that run begins; -1 makes it A's last dimensions.")
      .Arg("numpy_broadcast", &Int8Sum::as_numpy, "Broadcasts both, as NumPy does. Not in Caffe2.")
      .Arg("axis_str", &Int8Sum::axis_str, "Not supported.")
      .IgnoredArg("order")
      .States([](const Int8Sum& add) {
        return add.as_numpy ? std::optional(traits::Broadcast{}) : std::nullopt;
      })
      .Input("A", types::kQuantizedUint8, "A quantized tensor.")
      .Input("B", types::kQuantizedUint8, "Of A's shape, unless it is broadcast.")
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

}  // namespace
}  // namespace doppio
