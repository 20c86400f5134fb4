#include "doppio/operator.h"
#include "operators/fused_rowwise/codec.h"
#include "operators/fused_rowwise/random_header.h"

namespace doppio {
namespace {

Shape WithLastDim(Shape shape, int64_t dim) {
  shape[shape.rank() - 1] = dim;
  return shape;
}

void SetEncodedOutput(InferContext& ctx, const RowCodec& codec) {
  // An empty tensor's rows may be so wide that counting their bits would overflow.
  CheckedMultiply(CheckedAdd(codec.width, 8), 8);
  const Shape shape = WithLastDim(ctx.InputShape(0), codec.row_bytes());
  ctx.SetOutput(0, TensorType{DType::kUint8, shape, {}, codec.format});
}

void CheckMatrix(const InferContext& ctx) {
  DOPPIO_CHECK(ctx.InputShape(0).rank() == 2, "expected a matrix but ", Quoted(ctx.InputName(0)),
               " has the shape ", ctx.InputShape(0));
}

struct EncodeFused {
  RowFormat format;

  RowCodec CodecFor(const Shape& x) const { return {format, LayoutOf(format).bits, x.back()}; }

  void Infer(InferContext& ctx) const {
    const Shape& x = ctx.InputShape(0);
    DOPPIO_CHECK(x.rank() > 0, "expected rows but ", Quoted(ctx.InputName(0)), " is a scalar");
    const RowCodec codec = CodecFor(x);
    DOPPIO_CHECK(codec.width % codec.per_byte() == 0, "rows of ", codec.bits,
                 " bits need a width that is a multiple of ", codec.per_byte(), ", but ",
                 Quoted(ctx.InputName(0)), " has the shape ", x);
    SetEncodedOutput(ctx, codec);
  }

  void Run(OpContext& ctx) const {
    Dispatch<float, Half>(ctx.InputType(0).dtype, [&]<class T>(T) {
      EncodeRows(CodecFor(ctx.InputShape(0)), {}, ctx.Input<T>(0), ctx.Output<uint8_t>(0), &ctx);
    });
  }
};

struct DecodeFused {
  RowFormat format;
  DType dtype;

  void Infer(InferContext& ctx) const {
    const TensorType& x = ctx.InputType(0);
    ctx.SetOutput(0, dtype, WithLastDim(x.shape, FusedRowWidth(x, format, ctx.InputName(0))));
  }

  void Run(OpContext& ctx) const {
    const RowCodec codec{format, LayoutOf(format).bits, ctx.OutputShape(0).back()};
    Dispatch<float, Half>(dtype, [&]<class T>(T) {
      DecodeRows(codec, ctx.Input<uint8_t>(0), ctx.Output<T>(0), &ctx);
    });
  }
};

struct FloatToFusedRandRowwiseQuantized {
  int64_t bitwidth = 8;
  bool random = true;

  RowCodec CodecFor(const Shape& x) const {
    return {RowFormat::kRandom, static_cast<int>(bitwidth), x.back()};
  }

  void Validate() const {
    DOPPIO_CHECK(IsRandomBitWidth(bitwidth), "expected a bitwidth of 1, 2, 4 or 8 but got ",
                 bitwidth);
  }

  void Infer(InferContext& ctx) const {
    CheckMatrix(ctx);
    SetEncodedOutput(ctx, CodecFor(ctx.InputShape(0)));
  }

  void Run(OpContext& ctx) const {
    EncodeRows(CodecFor(ctx.InputShape(0)), {random, ctx.RandomKey()}, ctx.Input<float>(0),
               ctx.Output<uint8_t>(0), &ctx);
  }
};

struct FusedRandRowwiseQuantizedToFloat {
  void Infer(InferContext& ctx) const {
    CheckMatrix(ctx);
    CheckFusedRows(ctx.InputType(0), RowFormat::kRandom, ctx.InputName(0));
    const Shape& shape = ctx.InputShape(0);
    auto& codec = ctx.State<RowCodec>();
    codec = shape[0] == 0
                ? RowCodec{RowFormat::kRandom, 8, shape[1] - kRandomRowHeaderBytes}
                : CodecOfRandomRow(Range{0, shape[1]}.Of(ctx.InputValue(0).values<uint8_t>()));
    ctx.SetOutput(0, DType::kFloat, {shape[0], codec.width});
  }

  void Run(OpContext& ctx) const {
    DecodeRows(ctx.State<RowCodec>(), ctx.Input<uint8_t>(0), ctx.Output<float>(0), &ctx);
  }
};

const char* LayoutDoc(RowFormat format) {
  switch (format) {
    case RowFormat::k8Bit:
      return "A row holds one byte for each element, then its scale and bias as float.";
    case RowFormat::k8BitHalfScale:
      return "A row holds one byte for each element, then its scale and bias as float16.";
    case RowFormat::k4Bit:
      return "A row holds two elements in each byte, then its scale and bias as float16.";
    default:
      return "A row holds four elements in each byte, then its scale and bias as float16.";
  }
}

bool DeclareEncoder(const char* name, TypeSet input, RowFormat format) {
  Declare(name, __FILE__, EncodeFused{format})
      .Doc("Quantizes each row, along the last axis, between its own least and greatest values.")
      .Doc(LayoutDoc(format))
      .Doc("A row that is not finite, or whose scale or bias overflows, is an error.")
      .Input("X", input, "Rows whose codes fill whole bytes, in a tensor of rank 1 or more.")
      .Output("Y", "The fused rows, as uint8.");
  return true;
}

bool DeclareDecoder(const char* name, RowFormat format, DType output) {
  Declare(name, __FILE__, DecodeFused{format, output})
      .Doc("Decodes fused rows as code * scale + bias.")
      .Doc(LayoutDoc(format))
      .Input("X", types::kUint8, "Fused rows, along the last axis.")
      .Output("Y", output == DType::kHalf ? "The values, as float16." : "The values, as float.");
  return true;
}

using enum RowFormat;

[[maybe_unused]] const bool kDeclared[] = {
    DeclareEncoder("FloatToFused8BitRowwiseQuantized", types::kFloat, k8Bit),
    DeclareEncoder("HalfFloatToFused8BitRowwiseQuantized", types::kHalf, k8Bit),
    DeclareEncoder("FloatToFused8BitRowwiseQuantizedHalfScaleBias", types::kFloat, k8BitHalfScale),
    DeclareEncoder("HalfFloatToFused8BitRowwiseQuantizedHalfScaleBias", types::kHalf,
                   k8BitHalfScale),
    DeclareEncoder("FloatToFused4BitRowwiseQuantized", types::kFloat, k4Bit),
    DeclareEncoder("HalfToFused4BitRowwiseQuantized", types::kHalf, k4Bit),
    DeclareEncoder("FloatToFused2BitRowwiseQuantized", types::kFloat, k2Bit),
    DeclareEncoder("HalfToFused2BitRowwiseQuantized", types::kHalf, k2Bit),
    DeclareDecoder("Fused8BitRowwiseQuantizedToFloat", k8Bit, DType::kFloat),
    DeclareDecoder("Fused8BitRowwiseQuantizedToHalfFloat", k8Bit, DType::kHalf),
    DeclareDecoder("Fused8BitRowwiseQuantizedHalfScaleBiasToFloat", k8BitHalfScale, DType::kFloat),
    // Caffe2's gives float, in spite of its name.
    DeclareDecoder("Fused8BitRowwiseQuantizedHalfScaleBiasToHalfFloat", k8BitHalfScale,
                   DType::kFloat),
    DeclareDecoder("Fused4BitRowwiseQuantizedToFloat", k4Bit, DType::kFloat),
    DeclareDecoder("Fused4BitRowwiseQuantizedToHalf", k4Bit, DType::kHalf),
    DeclareDecoder("Fused2BitRowwiseQuantizedToFloat", k2Bit, DType::kFloat),
    DeclareDecoder("Fused2BitRowwiseQuantizedToHalf", k2Bit, DType::kHalf),
};

DOPPIO_OPERATOR(FloatToFusedRandRowwiseQuantized)
    .AlsoNamed("FusedRowwiseRandomQuantization")
    .Doc(
        "Quantizes each row between its own least and greatest values, rounding up or down at "
        "random so that the decoded value is unbiased. A seed gives the same bytes on every "
        "machine and for any number of threads. A row that is not finite is an error.")
    .Traits(Trait::kRandom)
    .Arg("bitwidth", &FloatToFusedRandRowwiseQuantized::bitwidth, "Bits per element: 1, 2, 4 or 8.")
    .Arg("random", &FloatToFusedRandRowwiseQuantized::random, "If 0, rounds to nearest.")
    .Input("X", types::kFloat, "A matrix.")
    .Output("Y", "A uint8 matrix. Each row has a header of 10 bytes, then its codes.");

DOPPIO_OPERATOR(FusedRandRowwiseQuantizedToFloat)
    .Doc(
        "Decodes the rows of FloatToFusedRandRowwiseQuantized. All must state the same bit width "
        "and length. Without any rows, the width is that of 8-bit ones.")
    .Input("X", types::kUint8, "A matrix of encoded rows.")
    .ShapeReads("X")
    .Output("Y", "The values, as a float matrix.");

}  // namespace
}  // namespace doppio
