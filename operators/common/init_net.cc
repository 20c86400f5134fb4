#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/error_kind.h"
#include "core/cpu/float_mode.h"
#include "core/io/element.h"
#include "core/io/file.h"
#include "doppio/model_file.h"

namespace doppio {
namespace {

constexpr const char* kValues = "values";

// GivenTensorFill, with a `dtype`, for types that have no fill of their own.
const char* FillFor(const TensorType& type) {
  if (type.quantization) {
    DOPPIO_CHECK(!type.quantization.per_channel() &&
                     (type.dtype == DType::kUint8 || type.dtype == DType::kInt32),
                 "an init net cannot hold ", type, "; use safetensors");
    return type.dtype == DType::kUint8 ? "Int8GivenTensorFill" : "Int8GivenIntTensorFill";
  }
  constexpr std::pair<DType, const char*> kFills[] = {
      {DType::kFloat, "GivenTensorFill"},
      {DType::kDouble, "GivenTensorDoubleFill"},
      {DType::kBool, "GivenTensorBoolFill"},
      {DType::kInt16, "GivenTensorInt16Fill"},
      {DType::kInt32, "GivenTensorIntFill"},
      {DType::kInt64, "GivenTensorInt64Fill"},
      {DType::kString, "GivenTensorStringFill"},
      {DType::kUint8, "GivenTensorByteStringToUInt8Fill"},
  };
  for (const auto& [dtype, fill] : kFills) {
    if (dtype == type.dtype) return fill;
  }
  return nullptr;
}

float ExactFloat(double value) {
  const bool in_range = std::abs(value) <= std::numeric_limits<float>::max();
  DOPPIO_CHECK(!std::isfinite(value) || (in_range && static_cast<float>(value) == value),
               "an init net stores doubles as floats, which cannot hold ", value);
  return static_cast<float>(value);
}

Argument ValuesOf(const Tensor& tensor) {
  if (tensor.dtype() == DType::kFloat) return Argument::Floats(kValues, tensor);
  if (tensor.dtype() == DType::kString) {
    const std::span<const std::string> strings = tensor.values<std::string>();
    return Argument::Strings(kValues, {strings.begin(), strings.end()});
  }
  if (tensor.dtype() == DType::kUint8) {
    std::string bytes(io::AsText(tensor.bytes()));
    return tensor.quantization() ? Argument::String(kValues, std::move(bytes))
                                 : Argument::Strings(kValues, {std::move(bytes)});
  }
  std::vector<int64_t> ints;
  std::vector<float> floats;
  DispatchNumeric(tensor.dtype(), [&]<class T>(T) {
    for (const T value : tensor.values<T>()) {
      if constexpr (std::is_integral_v<T>) {
        ints.push_back(value);
      } else {
        floats.push_back(ExactFloat(io::Widen(value)));
      }
    }
  });
  return floats.empty() ? Argument::Ints(kValues, std::move(ints))
                        : Argument::Floats(kValues, floats);
}

OpSpec FillOf(const std::string& name, const Blob& blob) {
  DOPPIO_CHECK(blob.is_tensor(), "an init net cannot hold ", blob.Describe());
  const Tensor& tensor = blob.tensor();
  const char* fill = FillFor(tensor.type());
  OpSpec op{.type = fill != nullptr ? fill : "GivenTensorFill", .outputs = {name}};
  op.SetArg(Argument::Ints("shape", {tensor.shape().begin(), tensor.shape().end()}));
  op.SetArg(ValuesOf(tensor));
  if (fill == nullptr) op.SetArg(Argument::Int("dtype", static_cast<int64_t>(tensor.dtype())));
  if (tensor.dtype() == DType::kUint8 && !tensor.quantization() &&
      tensor.type().row_format != RowFormat::kUnknown) {
    op.SetArg(
        Argument::String("row_format", std::string(io::RowFormatName(tensor.type().row_format))));
  }
  if (tensor.quantization()) {
    op.SetArg(Argument::Float("Y_scale", tensor.quantization().scale()));
    op.SetArg(Argument::Int("Y_zero_point", tensor.quantization().zero_point()));
  }
  return op;
}

}  // namespace

NetSpec MakeInitNet(const BlobMap& blobs) try {
  const cpu::FloatMode mode;
  NetSpec net{.name = "init"};
  for (const auto& entry : blobs) {
    net.ops.push_back(io::Within(Text("blob ", Quoted(entry.first)),
                                 [&] { return FillOf(entry.first, entry.second); }));
  }
  return net;
} catch (...) {
  RethrowAs(ErrorKind::kUnsupported);
}

}  // namespace doppio
