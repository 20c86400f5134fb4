#include <algorithm>
#include <array>
#include <cmath>

#include "core/base/error_kind.h"
#include "core/cpu/float_mode.h"
#include "core/io/file.h"
#include "core/io/minidb.h"
#include "core/io/wire_writer.h"
#include "core/tensor/vocabulary.h"
#include "doppio/detail/range.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio {
namespace {

// Ties go away from zero, as in Caffe2.
uint16_t ToBfloat16(float value) {
  constexpr uint32_t kHalfStep = 0x8000, kQuietBit = 0x400000;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((std::isnan(value) ? bits | kQuietBit : bits + kHalfStep) >> 16);
}

int RawField(DType dtype) {
  if (dtype == DType::kFloat) return TensorProto::kFloatDataFieldNumber;
  if (dtype == DType::kDouble) return TensorProto::kDoubleDataFieldNumber;
  return TensorProto::kByteDataFieldNumber;
}

class MinidbWriter {
 public:
  MinidbWriter(const std::string& path, int64_t blobs) : file_(path), blobs_after_(blobs) {}

  void Write(const std::string& name, const Blob& blob, const MinidbLayout& layout) {
    DOPPIO_CHECK(!name.empty() && name.find(io::kChunkMark) == std::string::npos,
                 "a name in a minidb must not be empty or contain ", io::kChunkMark);
    --blobs_after_;
    if (blob.Holds<Vocabulary>()) return WriteIndex(name, blob.Get<Vocabulary>());
    if (blob.Holds<std::string>()) {
      value_.Bytes(BlobProto::kContentFieldNumber, blob.Get<std::string>());
      return FinishRecord(name, name, io::kStringBlob);
    }
    DOPPIO_CHECK(blob.is_tensor(), "a minidb cannot hold ", blob.Describe());
    if (blob.tensor().quantization()) return WriteQuantized(name, blob.tensor());
    WriteTensor(name, blob.tensor(), layout);
  }

  void Commit() { file_.Commit(); }

 private:
  // Completes the BlobProto in `value_`, and writes it.
  void FinishRecord(std::string_view key, std::string_view name, std::string_view type) {
    value_.Bytes(BlobProto::kNameFieldNumber, name);
    value_.Bytes(BlobProto::kTypeFieldNumber, type);
    if (blobs_after_ > 0) value_.Integer(io::kBlobsAfterField, blobs_after_);
    DOPPIO_CHECK(key.size() <= io::kMaxKeyBytes, "a key can have at most ", io::kMaxKeyBytes,
                 " bytes");
    DOPPIO_CHECK(value_.size() <= INT32_MAX, "a record of ", value_.size(),
                 " bytes is past protobuf's limit of 2 GB");
    const std::array lengths = {static_cast<uint32_t>(key.size()),
                                static_cast<uint32_t>(value_.size())};
    file_.Write(std::as_bytes(std::span(lengths)));
    file_.Write(key);
    value_.MoveTo(file_);
  }

  template <class Proto>
  void Describe(const std::string& name, const Tensor& tensor) {
    for (const int64_t dim : tensor.shape()) value_.Integer(Proto::kDimsFieldNumber, dim);
    value_.Integer(Proto::kDataTypeFieldNumber, static_cast<int64_t>(tensor.dtype()));
    value_.Bytes(Proto::kNameFieldNumber, name);
  }

  void AddElements(const Tensor& tensor, Range part, bool bfloat16) {
    const DType dtype = tensor.dtype();
    if (dtype == DType::kString) {
      for (const std::string& value : part.Of(tensor.values<std::string>())) {
        value_.Bytes(TensorProto::kStringDataFieldNumber, value);
      }
    } else if (dtype == DType::kInt32) {
      value_.Integers(TensorProto::kInt32DataFieldNumber, part.Of(tensor.values<int32_t>()));
    } else if (dtype == DType::kInt64) {
      value_.Integers(TensorProto::kInt64DataFieldNumber, part.Of(tensor.values<int64_t>()));
    } else if (dtype == DType::kFloat && bfloat16) {
      rounded_.resize(part.size());
      std::ranges::transform(part.Of(tensor.values<float>()), rounded_.begin(), ToBfloat16);
      value_.Integer(TensorProto::kDataFormatFieldNumber, TensorProto::FMT_BFLOAT16);
      value_.Bytes(TensorProto::kRawDataFieldNumber,
                   io::AsText(std::as_bytes(std::span(rounded_))));
    } else {
      value_.Bytes(RawField(dtype),
                   io::AsText(part.Of(tensor.bytes(), static_cast<int64_t>(SizeOf(dtype)))));
    }
  }

  void AddChunk(const std::string& name, const Tensor& tensor, Range part, bool bfloat16) {
    value_.Nested(BlobProto::kTensorFieldNumber, [&] {
      Describe<TensorProto>(name, tensor);
      value_.Nested(TensorProto::kDeviceDetailFieldNumber,
                    [&] { value_.Integer(DeviceOption::kDeviceTypeFieldNumber, PROTO_CPU); });
      value_.Nested(TensorProto::kSegmentFieldNumber, [&] {
        value_.Integer(TensorProto::Segment::kBeginFieldNumber, part.begin);
        value_.Integer(TensorProto::Segment::kEndFieldNumber, part.end);
      });
      AddElements(tensor, part, bfloat16);
    });
  }

  void WriteIndex(const std::string& name, const Vocabulary& index) {
    const Tensor keys = index.Keys();
    const std::string settings = Text(index.max_elements(), index.frozen() ? " 1" : " 0");
    AddChunk(name, keys, {0, keys.size()}, /*bfloat16=*/false);
    value_.Bytes(BlobProto::kContentFieldNumber, settings);
    FinishRecord(name, name, io::kIndexBlob);
  }

  void WriteTensor(const std::string& name, const Tensor& tensor, const MinidbLayout& layout) {
    DOPPIO_CHECK(layout.chunk_size > 0, "the chunk size must be positive, but is ",
                 layout.chunk_size);
    Range part{0, 0};
    int64_t number = 0;
    do {
      part = {part.end, part.end + std::min(layout.chunk_size, tensor.size() - part.end)};
      AddChunk(name, tensor, part, layout.bfloat16);
      if (tensor.type().row_format != RowFormat::kUnknown) {
        value_.Bytes(io::kRowFormatField, io::RowFormatName(tensor.type().row_format));
      }
      FinishRecord(Text(name, io::kChunkMark, number++), name, io::kTensorBlob);
    } while (part.end < tensor.size());
  }

  void WriteQuantized(const std::string& name, const Tensor& tensor) {
    DOPPIO_CHECK(!tensor.quantization().per_channel() &&
                     (tensor.dtype() == DType::kUint8 || tensor.dtype() == DType::kInt32),
                 "a minidb holds quantized tensors of uint8 or int32 with one scale, but this is ",
                 tensor.type(), "; use safetensors");
    value_.Nested(BlobProto::kQtensorFieldNumber, [&] {
      Describe<QTensorProto>(name, tensor);
      value_.Integer(QTensorProto::kPrecisionFieldNumber, 8);
      value_.Integer(QTensorProto::kIsSignedFieldNumber, 0);
      value_.Double(QTensorProto::kScaleFieldNumber, tensor.quantization().scale());
      value_.Double(QTensorProto::kBiasFieldNumber, tensor.quantization().zero_point());
      Dispatch<uint8_t, int32_t>(tensor.dtype(), [&]<class T>(T) {
        value_.Integers(QTensorProto::kDataFieldNumber, tensor.values<T>());
      });
    });
    FinishRecord(name, name, io::kQuantizedBlob);
  }

  platform::AtomicFile file_;
  int64_t blobs_after_;  // How many follow the one being written.
  io::WireWriter value_;
  std::vector<uint16_t> rounded_;  // The bfloat16 elements of the current chunk.
};

}  // namespace

void WriteMinidb(const std::string& path, const BlobMap& blobs,
                 const std::function<MinidbLayout(const std::string& name)>& layout) try {
  const cpu::FloatMode float_mode;
  DOPPIO_CHECK(!blobs.empty(), path, ": a minidb must hold at least one blob");
  MinidbWriter writer(path, std::ssize(blobs));
  const std::string kind = path + ": blob";
  for (const auto& entry : blobs) {
    const std::string& name = entry.first;
    io::Within(kind, name,
               [&] { writer.Write(name, entry.second, layout ? layout(name) : MinidbLayout()); });
  }
  writer.Commit();
} catch (...) {
  RethrowAs(ErrorKind::kUnsupported);
}

}  // namespace doppio
