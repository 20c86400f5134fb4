#include "operators/collective/parcel.h"

#include <algorithm>
#include <cstring>

#include "operators/collective/world.h"

namespace doppio::collective {
namespace {

// The scales and then the zero points follow it.
struct Label {
  int64_t dims[kMaxRank] = {};
  int64_t scales = 0;
  int32_t axis = 0;
  uint16_t rank = 0;
  DType dtype = DType::kUndefined;
  RowFormat row_format = RowFormat::kUnknown;
};

std::byte* Put(const void* from, size_t bytes, std::byte* to) {
  return std::copy_n(static_cast<const std::byte*>(from), bytes, to);
}

const std::byte* Take(const std::byte* from, size_t bytes, void* to) {
  std::copy_n(from, bytes, static_cast<std::byte*>(to));
  return from + bytes;
}

size_t ScaleCount(const Tensor& tensor) {
  return tensor.quantization() ? tensor.quantization().scales().size() : 0;
}

int64_t ElementBytes(DType dtype) { return static_cast<int64_t>(SizeOf(dtype)); }

}  // namespace

int64_t ValueBytes(const Tensor& tensor, Range elements) {
  if (tensor.dtype() != DType::kString) return elements.size() * ElementBytes(tensor.dtype());
  size_t bytes = 0;
  for (const std::string& text : elements.Of(tensor.values<std::string>())) {
    bytes += sizeof(uint64_t) + text.size();
  }
  return static_cast<int64_t>(bytes);
}

std::byte* WriteValues(const OpContext& ctx, const Tensor& tensor, Range elements, std::byte* to) {
  if (tensor.dtype() != DType::kString) {
    const auto bytes = elements.Of(tensor.bytes(), ElementBytes(tensor.dtype()));
    CopyBytes(ctx, bytes, to);
    return to + bytes.size();
  }
  for (const std::string& text : elements.Of(tensor.values<std::string>())) {
    const uint64_t length = text.size();
    to = Put(text.data(), text.size(), Put(&length, sizeof length, to));
  }
  return to;
}

const std::byte* ReadValues(const OpContext& ctx, const std::byte* from, int output,
                            Range elements) {
  if (const DType dtype = ctx.OutputType(output).dtype; dtype != DType::kString) {
    const auto bytes = elements.Of(ctx.OutputBytes(output), ElementBytes(dtype));
    CopyBytes(ctx, {from, bytes.size()}, bytes.data());
    return from + bytes.size();
  }
  for (std::string& text : elements.Of(ctx.Output<std::string>(output))) {
    uint64_t length = 0;
    from = Take(from, sizeof length, &length);
    text.resize(length);
    from = Take(from, length, text.data());
  }
  return from;
}

int64_t ParcelBytes(const Tensor& tensor) {
  const size_t type_bytes = sizeof(Label) + ScaleCount(tensor) * (sizeof(float) + sizeof(int32_t));
  return static_cast<int64_t>(type_bytes) + ValueBytes(tensor, {0, tensor.size()});
}

void WriteParcel(const OpContext& ctx, const Tensor& tensor, std::byte* to) {
  const Quantization& quantization = tensor.quantization();
  const size_t scales = ScaleCount(tensor);
  Label label{.scales = static_cast<int64_t>(scales),
              .axis = quantization.axis(),
              .rank = static_cast<uint16_t>(tensor.rank()),
              .dtype = tensor.dtype(),
              .row_format = tensor.type().row_format};
  std::ranges::copy(tensor.shape(), label.dims);
  to = Put(&label, sizeof label, to);
  to = Put(quantization.scales().data(), scales * sizeof(float), to);
  to = Put(quantization.zero_points().data(), scales * sizeof(int32_t), to);
  WriteValues(ctx, tensor, {0, tensor.size()}, to);
}

const TensorType& ReadParcel(const OpContext& ctx, const std::byte* from, int output) {
  Label label;
  from = Take(from, sizeof label, &label);
  TensorType type{label.dtype, Shape(std::span(label.dims, label.rank)), {}, label.row_format};
  std::vector<float> scales(static_cast<size_t>(label.scales));
  std::vector<int32_t> zero_points(scales.size());
  from = Take(from, scales.size() * sizeof(float), scales.data());
  from = Take(from, scales.size() * sizeof(int32_t), zero_points.data());
  if (label.axis >= 0) {
    type.quantization =
        Quantization::PerChannel(std::move(scales), std::move(zero_points), label.axis);
  } else if (!scales.empty()) {
    type.quantization = Quantization::PerTensor(scales[0], zero_points[0]);
  }
  ctx.MakeOutput(output, type);
  ReadValues(ctx, from, output, {0, type.size()});
  return ctx.OutputType(output);
}

}  // namespace doppio::collective
