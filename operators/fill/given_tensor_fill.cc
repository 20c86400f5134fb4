#include "core/io/file.h"
#include "operators/fill/argument_values.h"
#include "operators/fill/fill_shape.h"

namespace doppio {
namespace {

// The output shares the operator's values, so that an init net's weights are held only once.
struct GivenFill : FillShape {
  DType dtype = DType::kFloat;
  bool quantized = false;
  const Argument *values_arg = nullptr, *dtype_arg = nullptr;
  float scale = 1;
  int64_t zero_point = 0;
  std::string row_format_name{};

  Tensor values{};
  Quantization quantization{};
  RowFormat row_format = RowFormat::kUnknown;

  void Configure(Setup& setup) {
    ConfigureShape(setup);
    if (dtype_arg != nullptr) dtype = ArgumentDType(*dtype_arg);
    values = values_arg != nullptr ? ArgumentValues(*values_arg, dtype) : Tensor(dtype, {0});
    row_format = io::ParseRowFormat(row_format_name);
    if (quantized) {
      DOPPIO_CHECK(std::in_range<int32_t>(zero_point), "Y_zero_point ", zero_point,
                   " is out of range");
      quantization = Quantization::PerTensor(scale, static_cast<int32_t>(zero_point));
    }
  }

  void Infer(InferContext& ctx) const {
    const TensorType type{dtype, InferShape(ctx), quantization, row_format};
    DOPPIO_CHECK(type.size() == values.size(), "the shape ", type.shape, " needs ", type.size(),
                 " values but there are ", values.size());
    ctx.SetOutput(0, type);
    ctx.SetBytes(0);
    ctx.State<TensorType>() = type;
  }

  void Run(OpContext& ctx) const {
    Tensor output = values;
    output.Reinterpret(ctx.State<TensorType>());
    ctx.SetOutput(0, std::move(output));
  }
};

GivenFill Given(DType dtype, bool quantized = false) { return {FillShape{}, dtype, quantized}; }

void DeclareValues(const Declaration<GivenFill>& op) {
  op.With(DeclareFillShape<GivenFill>)
      .Arg("values", &GivenFill::values_arg, "Every element, in row-major order.")
      .Traits(kMakesOutputs);
}

void DeclareFixedType(const Declaration<GivenFill>& op) {
  op.With(DeclareValues).IgnoredArg("dtype");
}

void DeclareQuantized(const Declaration<GivenFill>& op) {
  op.With(DeclareFixedType)
      .Arg("Y_scale", &GivenFill::scale, "The output's scale.")
      .Arg("Y_zero_point", &GivenFill::zero_point, "The output's zero point.");
}

DOPPIO_OPERATOR_AS(GivenTensorFill, Given(DType::kFloat))
    .Doc("Makes a tensor of the given values.")
    .With(DeclareValues)
    .Arg("dtype", &GivenFill::dtype_arg, "The output's type, by number or name; else float.");

DOPPIO_OPERATOR_AS(GivenTensorDoubleFill, Given(DType::kDouble))
    .Doc("Makes a double tensor of the given values, which a net stores as floats.")
    .With(DeclareFixedType);

DOPPIO_OPERATOR_AS(GivenTensorBoolFill, Given(DType::kBool))
    .Doc("Makes a bool tensor of the given zeros and ones.")
    .With(DeclareFixedType);

DOPPIO_OPERATOR_AS(GivenTensorInt16Fill, Given(DType::kInt16))
    .Doc("Makes an int16 tensor of the given values.")
    .With(DeclareFixedType);

DOPPIO_OPERATOR_AS(GivenTensorIntFill, Given(DType::kInt32))
    .Doc("Makes an int32 tensor of the given values.")
    .With(DeclareFixedType);

DOPPIO_OPERATOR_AS(GivenTensorInt64Fill, Given(DType::kInt64))
    .Doc("Makes an int64 tensor of the given values.")
    .With(DeclareFixedType);

DOPPIO_OPERATOR_AS(GivenTensorStringFill, Given(DType::kString))
    .Doc("Makes a tensor of the given strings.")
    .With(DeclareFixedType);

DOPPIO_OPERATOR_AS(GivenTensorByteStringToUInt8Fill, Given(DType::kUint8))
    .Doc("Makes a uint8 tensor of the bytes of one string.")
    .With(DeclareFixedType)
    .Arg("row_format", &GivenFill::row_format_name,
         "For fused rows: 8bit, 8bit_half_scale, 4bit, 2bit or random. Caffe2 ignores it.");

DOPPIO_OPERATOR_AS(Int8GivenTensorFill, Given(DType::kUint8, true))
    .Doc("Makes a quantized uint8 tensor of the bytes of one string.")
    .With(DeclareQuantized);

DOPPIO_OPERATOR_AS(Int8GivenIntTensorFill, Given(DType::kInt32, true))
    .Doc("Makes a quantized int32 tensor, such as a bias, of the given values.")
    .With(DeclareQuantized);

}  // namespace
}  // namespace doppio
