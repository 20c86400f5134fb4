#include "core/io/minidb_record.h"

#include <limits>

#include "core/io/minidb.h"
#include "core/io/wire.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio::io {
namespace {

using Kind = MinidbRecord::Kind;

// Training checkpoints hold one of these, which has no state to restore.
constexpr std::string_view kMutexBlob = "std::unique_ptr<std::mutex>";

// TensorProto and QTensorProto have their dimensions in the same field, packed or not.
void TakeDims(const WireField& field, Shape& shape) {
  constexpr int kDims = TensorProto::kDimsFieldNumber;
  if (!field.IsVarint(kDims) && !field.IsBytes(kDims)) return;
  for (std::string_view dims = field.value.View(); !dims.empty();) {
    shape.Append(static_cast<int64_t>(TakeVarint(dims)));
  }
}

Range ParseSegment(Input fields) {
  std::optional<int64_t> begin, end;
  while (!fields.empty()) {
    const WireField field = TakeField(fields);
    if (field.IsVarint(TensorProto::Segment::kBeginFieldNumber)) begin = field.integer;
    if (field.IsVarint(TensorProto::Segment::kEndFieldNumber)) end = field.integer;
  }
  DOPPIO_CHECK(begin && end, "a segment lacks its begin or its end");
  return {*begin, *end};
}

MinidbRecord ParseTensor(Input fields) {
  MinidbRecord record{Kind::kTensor, fields};
  std::optional<int64_t> data_type;
  while (!fields.empty()) {
    const WireField field = TakeField(fields);
    TakeDims(field, record.type.shape);
    if (field.IsVarint(TensorProto::kDataTypeFieldNumber)) data_type = field.integer;
    if (field.IsVarint(TensorProto::kDataFormatFieldNumber)) record.data_format = field.integer;
    if (field.IsBytes(TensorProto::kSegmentFieldNumber)) record.segment = ParseSegment(field.value);
  }
  DOPPIO_CHECK(data_type, "the tensor has no known data_type");
  if (*data_type == TensorProto::UNDEFINED) return {};  // It was never set.
  record.type.dtype = DTypeFromNumber(*data_type);
  return record;
}

MinidbRecord ParseQuantized(Input fields) {
  MinidbRecord record{Kind::kTensor, fields, {}, {DType::kInt32}};
  TensorType& type = record.type;
  double scale = std::numeric_limits<double>::quiet_NaN(), bias = scale;
  while (!fields.empty()) {
    const WireField field = TakeField(fields);
    TakeDims(field, type.shape);
    if (field.IsVarint(QTensorProto::kDataTypeFieldNumber)) {
      type.dtype = DTypeFromNumber(field.integer);
    } else if (field.Is(QTensorProto::kScaleFieldNumber, WireType::kFixed64)) {
      scale = field.As<double>();
    } else if (field.Is(QTensorProto::kBiasFieldNumber, WireType::kFixed64)) {
      bias = field.As<double>();
    }
    DOPPIO_CHECK(!field.IsVarint(QTensorProto::kIsMultiparamFieldNumber) || field.integer == 0,
                 "a minidb cannot hold per-channel quantization");
  }
  DOPPIO_CHECK(type.dtype == DType::kUint8 || type.dtype == DType::kInt32,
               "expected a quantized tensor of uint8 or int32 but got ", type);
  DOPPIO_CHECK(scale > 0 && scale <= std::numeric_limits<float>::max() && bias >= INT32_MIN &&
                   bias <= INT32_MAX && bias == static_cast<int32_t>(bias),
               "the scale ", scale, " or the zero point ", bias, " is out of range");
  type.quantization =
      Quantization::PerTensor(static_cast<float>(scale), static_cast<int32_t>(bias));
  return record;
}

}  // namespace

MinidbRecord ParseMinidbRecord(Input value) {
  Input type_name, content, row_format;
  WireField tensor;
  int64_t content_chunks = 0;
  while (!value.empty()) {
    const WireField field = TakeField(value);
    if (field.IsBytes(BlobProto::kTypeFieldNumber)) {
      type_name = field.value;
    } else if (field.IsBytes(kRowFormatField)) {
      row_format = field.value;
    } else if (field.IsBytes(BlobProto::kContentFieldNumber)) {
      content = field.value;
    } else if (field.IsVarint(BlobProto::kContentNumChunksFieldNumber)) {
      content_chunks = field.integer;
    } else if (field.IsBytes(BlobProto::kTensorFieldNumber) ||
               field.IsBytes(BlobProto::kQtensorFieldNumber)) {
      DOPPIO_CHECK(tensor.number == 0, "a record has more than one tensor");
      tensor = field;
    }
  }
  const std::string type = type_name.String();
  if (type == kTensorBlob || type == kIndexBlob) {
    DOPPIO_CHECK(tensor.IsBytes(BlobProto::kTensorFieldNumber), "the record has no tensor");
    MinidbRecord record = ParseTensor(tensor.value);
    record.content = content;
    record.type.row_format = ParseRowFormat(row_format.View());
    if (type == kIndexBlob && record.kind == Kind::kTensor) record.kind = Kind::kIndex;
    return record;
  }
  if (type == kQuantizedBlob) {
    DOPPIO_CHECK(tensor.IsBytes(BlobProto::kQtensorFieldNumber), "the record has no qtensor");
    return ParseQuantized(tensor.value);
  }
  if (type == kMutexBlob) return {};
  DOPPIO_CHECK(!type.empty(), "the record has no type");
  if (type != kStringBlob) return {.kind = Kind::kUnreadable, .content = type_name};
  DOPPIO_CHECK(content_chunks <= 1, "a string must be in one record");
  return {.kind = Kind::kString, .content = content};
}

}  // namespace doppio::io
