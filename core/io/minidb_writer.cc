#include <algorithm>
#include <cmath>

#include "core/io/file.h"
#include "core/io/minidb.h"
#include "core/io/net_proto.h"
#include "core/io/wire.h"
#include "core/platform/platform.h"

namespace doppio {
namespace {

using io::FieldHeader;

// The value is `front` and then `back`, which is written from where it lies.
void WriteRecord(platform::AtomicFile& file, const std::string& key, const std::string& front,
                 std::string_view back = {}) {
  const size_t bytes = front.size() + back.size();
  DOPPIO_CHECK(key.size() <= io::kMaxKeyBytes, "a key can have at most ", io::kMaxKeyBytes,
               " bytes");
  DOPPIO_CHECK(bytes <= INT32_MAX, "a record of ", bytes,
               " bytes is past protobuf's limit of 2 GB");
  std::string lengths;
  io::AppendNumber(lengths, static_cast<uint32_t>(key.size()));
  io::AppendNumber(lengths, static_cast<uint32_t>(bytes));
  file.Write(io::AsBytes(lengths + key + front));
  file.Write(io::AsBytes(back));
}

// A BlobProto with no more than its name and type. Protobuf merges the fields that follow it.
std::string BlobHead(const std::string& name, const char* type) {
  BlobProto head;
  head.set_name(name);
  head.set_type(type);
  return head.SerializeAsString();
}

// All of a BlobProto but the last `more` bytes of the tensor in the field `number`.
std::string Front(const std::string& name, const char* type, int number, const std::string& tensor,
                  size_t more) {
  return BlobHead(name, type) + FieldHeader(number, tensor.size() + more) + tensor;
}

template <class Proto>
Proto Described(const std::string& name, const Tensor& tensor) {
  Proto proto;
  proto.set_name(name);
  proto.set_data_type(static_cast<TensorProto::DataType>(tensor.dtype()));
  for (const int64_t dim : tensor.shape()) proto.add_dims(dim);
  return proto;
}

std::string Varints(const Tensor& tensor, size_t begin, size_t count) {
  std::string bytes;
  Dispatch<uint8_t, int32_t, int64_t>(tensor.dtype(), [&]<class T>(T) {
    for (const int64_t value : tensor.values<T>().subspan(begin, count)) {
      io::AppendVarint(bytes, static_cast<uint64_t>(value));
    }
  });
  return bytes;
}

// Ties go away from zero, as in Caffe2.
std::string Bfloat16s(std::span<const float> values) {
  constexpr uint32_t kHalfStep = 0x8000, kQuietBit = 0x400000;
  std::string bytes;
  for (const float value : values) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t rounded = std::isnan(value) ? bits | kQuietBit : bits + kHalfStep;
    io::AppendNumber(bytes, static_cast<uint16_t>(rounded >> 16));
  }
  return bytes;
}

int DataField(DType dtype) {
  if (dtype == DType::kFloat) return TensorProto::kFloatDataFieldNumber;
  if (dtype == DType::kDouble) return TensorProto::kDoubleDataFieldNumber;
  if (dtype == DType::kInt32) return TensorProto::kInt32DataFieldNumber;
  if (dtype == DType::kInt64) return TensorProto::kInt64DataFieldNumber;
  return TensorProto::kByteDataFieldNumber;
}

// `proto` describes the tensor and has the segment.
void WriteChunk(platform::AtomicFile& file, const std::string& key, TensorProto proto,
                const Tensor& tensor, bool bfloat16) {
  const auto begin = static_cast<size_t>(proto.segment().begin());
  const size_t count = static_cast<size_t>(proto.segment().end()) - begin;
  const DType dtype = tensor.dtype();
  std::string encoded, header;
  std::string_view data;
  if (dtype == DType::kString) {
    for (const std::string& value : tensor.values<std::string>().subspan(begin, count)) {
      encoded += FieldHeader(TensorProto::kStringDataFieldNumber, value.size()) + value;
    }
    data = encoded;
  } else if (dtype == DType::kFloat && bfloat16) {
    proto.set_data_format(TensorProto::FMT_BFLOAT16);
    data = encoded = Bfloat16s(tensor.values<float>().subspan(begin, count));
    header = FieldHeader(TensorProto::kRawDataFieldNumber, data.size());
  } else {
    if (dtype == DType::kInt32 || dtype == DType::kInt64) {
      data = encoded = Varints(tensor, begin, count);
    } else {
      data = io::AsText(tensor.bytes()).substr(begin * SizeOf(dtype), count * SizeOf(dtype));
    }
    header = FieldHeader(DataField(dtype), data.size());
  }
  WriteRecord(file, key,
              Front(std::string(proto.name()), io::kTensorBlob, BlobProto::kTensorFieldNumber,
                    proto.SerializeAsString() + header, data.size()),
              data);
}

void WriteTensor(platform::AtomicFile& file, const std::string& name, const Tensor& tensor,
                 const MinidbLayout& layout) {
  DOPPIO_CHECK(layout.chunk_size > 0, "the chunk size must be positive, but is ",
               layout.chunk_size);
  auto proto = Described<TensorProto>(name, tensor);
  proto.mutable_device_detail()->set_device_type(PROTO_CPU);
  int64_t position = 0, number = 0;
  do {
    proto.mutable_segment()->set_begin(position);
    position += std::min(layout.chunk_size, tensor.size() - position);
    proto.mutable_segment()->set_end(position);
    WriteChunk(file, Text(name, io::kChunkMark, number++), proto, tensor, layout.bfloat16);
  } while (position < tensor.size());
}

void WriteQuantized(platform::AtomicFile& file, const std::string& name, const Tensor& tensor) {
  DOPPIO_CHECK(!tensor.quantization().per_channel() &&
                   (tensor.dtype() == DType::kUint8 || tensor.dtype() == DType::kInt32),
               "a minidb holds quantized tensors of uint8 or int32 with one scale, but this is ",
               tensor.type(), "; use safetensors");
  auto proto = Described<QTensorProto>(name, tensor);
  proto.set_precision(8);
  proto.set_is_signed(false);
  proto.set_scale(tensor.quantization().scale());
  proto.set_bias(tensor.quantization().zero_point());
  const std::string data = Varints(tensor, 0, static_cast<size_t>(tensor.size()));
  const std::string header = FieldHeader(QTensorProto::kDataFieldNumber, data.size());
  WriteRecord(file, name,
              Front(name, io::kQuantizedBlob, BlobProto::kQtensorFieldNumber,
                    proto.SerializeAsString() + header, data.size()),
              data);
}

void WriteBlob(platform::AtomicFile& file, const std::string& name, const Blob& blob,
               const MinidbLayout& layout) {
  DOPPIO_CHECK(!name.empty() && name.find(io::kChunkMark) == std::string::npos,
               "a name in a minidb must not be empty or contain ", io::kChunkMark);
  if (blob.Holds<std::string>()) {
    const std::string& content = blob.Get<std::string>();
    const std::string header = FieldHeader(BlobProto::kContentFieldNumber, content.size());
    return WriteRecord(file, name, BlobHead(name, io::kStringBlob) + header, content);
  }
  DOPPIO_CHECK(blob.is_tensor(), "it holds ", blob.Describe(), ", which a minidb cannot");
  if (blob.tensor().quantization()) return WriteQuantized(file, name, blob.tensor());
  WriteTensor(file, name, blob.tensor(), layout);
}

}  // namespace

void WriteMinidb(const std::string& path, const BlobMap& blobs,
                 const std::function<MinidbLayout(const std::string& name)>& layout) {
  DOPPIO_CHECK(!blobs.empty(), path, ": a minidb must hold at least one blob");
  platform::AtomicFile file(path);
  for (const auto& entry : blobs) {
    const std::string& name = entry.first;
    io::Within(Text(path, ": blob ", Quoted(name)), [&] {
      WriteBlob(file, name, entry.second, layout ? layout(name) : MinidbLayout());
    });
  }
  file.Commit();
}

}  // namespace doppio
