#include <algorithm>
#include <limits>
#include <utility>

#include "core/io/file.h"
#include "core/io/minidb.h"
#include "core/io/net_proto.h"
#include "core/io/wire.h"

namespace doppio {
namespace io {
namespace {

// Training checkpoints hold one of these, which has no state to restore.
constexpr std::string_view kMutexBlob = "std::unique_ptr<std::mutex>";

// One record, with its elements left in the file.
struct Chunk {
  BlobProto head;
  std::vector<WireField> data;
  size_t bytes = 0;
  int64_t begin = 0, end = 0;  // The elements that it holds.
};

// Moves the fields with the given numbers from a message to `data`, and parses the others.
void Split(std::string_view bytes, std::initializer_list<int> numbers,
           google::protobuf::Message& head, std::vector<WireField>& data) {
  std::string rest;
  while (!bytes.empty()) {
    const WireField field = TakeField(bytes);
    if (std::ranges::none_of(numbers, [&](int n) { return std::cmp_equal(n, field.number); })) {
      rest += field.whole;
    } else {
      data.push_back(field);
    }
  }
  ParseBinary(rest, head);
}

Chunk ReadChunk(std::string_view value) {
  Chunk chunk;
  chunk.bytes = value.size();
  std::vector<WireField> tensors;
  Split(value, {BlobProto::kTensorFieldNumber, BlobProto::kQtensorFieldNumber}, chunk.head,
        tensors);
  DOPPIO_CHECK(tensors.size() <= 1, "a record has ", tensors.size(), " tensors");
  if (tensors.empty()) return chunk;
  if (tensors[0].number == BlobProto::kQtensorFieldNumber) {
    Split(tensors[0].value, {QTensorProto::kDataFieldNumber}, *chunk.head.mutable_qtensor(),
          chunk.data);
  } else {
    Split(tensors[0].value,
          {TensorProto::kFloatDataFieldNumber, TensorProto::kInt32DataFieldNumber,
           TensorProto::kByteDataFieldNumber, TensorProto::kStringDataFieldNumber,
           TensorProto::kDoubleDataFieldNumber, TensorProto::kInt64DataFieldNumber,
           TensorProto::kRawDataFieldNumber},
          *chunk.head.mutable_tensor(), chunk.data);
  }
  return chunk;
}

enum class Encoding : uint8_t { kRaw, kBfloat16, kVarints, kString };

Encoding EncodingOf(const WireField& field, const BlobProto& head, DType dtype) {
  if (head.has_qtensor()) return Encoding::kVarints;
  const uint32_t format = head.tensor().data_format();
  const auto require = [&](bool suits, Encoding encoding) {
    DOPPIO_CHECK(
        suits && (format == TensorProto::FMT_PROTOBUF) == (encoding != Encoding::kBfloat16),
        "a tensor of ", dtype, " with data_format ", format, " cannot have ",
        TensorProto::descriptor()->FindFieldByNumber(static_cast<int>(field.number))->name());
    return encoding;
  };
  switch (field.number) {
    case TensorProto::kFloatDataFieldNumber:
      return require(dtype == DType::kFloat, Encoding::kRaw);
    case TensorProto::kDoubleDataFieldNumber:
      return require(dtype == DType::kDouble, Encoding::kRaw);
    case TensorProto::kByteDataFieldNumber:
      return require(SizeOf(dtype) <= 2, Encoding::kRaw);
    case TensorProto::kInt32DataFieldNumber:
      return require(SizeOf(dtype) <= 2 || dtype == DType::kInt32, Encoding::kVarints);
    case TensorProto::kInt64DataFieldNumber:
      return require(dtype == DType::kInt64, Encoding::kVarints);
    case TensorProto::kStringDataFieldNumber:
      return require(dtype == DType::kString, Encoding::kString);
    default:
      return require(dtype == DType::kFloat && format == TensorProto::FMT_BFLOAT16,
                     Encoding::kBfloat16);
  }
}

// Stores at most `room` numbers, and returns how many there are.
template <class T>
int64_t DecodeVarints(std::string_view from, std::byte* to, int64_t room) {
  int64_t count = 0;
  for (; !from.empty(); ++count) {
    const auto wide = static_cast<int64_t>(TakeVarint(from));
    const auto value = static_cast<T>(wide);
    DOPPIO_CHECK(int64_t{value} == wide, "the element ", wide, " does not fit its type");
    if (count < room) std::memcpy(to + count * sizeof(T), &value, sizeof(T));
  }
  return count;
}

// Stores a field's elements from `position` on, if they end by `end`. Returns how many there are.
int64_t Decode(const Input& input, std::string_view from, Encoding encoding, Tensor& tensor,
               int64_t position, int64_t end) {
  const DType dtype = tensor.dtype();
  if (encoding == Encoding::kString) {
    if (position < end) tensor.mutable_values<std::string>()[position] = from;
    return 1;
  }
  std::byte* to = tensor.mutable_bytes().data() + position * SizeOf(dtype);
  int64_t count = 0;
  if (encoding == Encoding::kVarints) {
    Dispatch<bool, int8_t, uint8_t, int16_t, uint16_t, int32_t, int64_t>(
        dtype == DType::kHalf ? DType::kUint16 : dtype,
        [&]<class T>(T) { count = DecodeVarints<T>(from, to, end - position); });
    Release(input, from);
    return count;
  }
  const size_t item_bytes = encoding == Encoding::kBfloat16 ? 2 : SizeOf(dtype);
  DOPPIO_CHECK(from.size() % item_bytes == 0, from.size(), " bytes are not whole elements");
  count = static_cast<int64_t>(from.size() / item_bytes);
  if (count > end - position) return count;
  if (encoding == Encoding::kBfloat16) {
    WidenBfloat16(input, from, to);
  } else {
    CopyElements(input, from, dtype, to);
  }
  return count;
}

void DecodeChunk(const Input& input, const Chunk& chunk, Tensor& tensor) {
  int64_t position = chunk.begin;
  for (const WireField& field : chunk.data) {
    position += Decode(input, field.value, EncodingOf(field, chunk.head, tensor.dtype()), tensor,
                       position, chunk.end);
    if (position > chunk.end) break;
  }
  DOPPIO_CHECK(position == chunk.end, "a record should hold ", chunk.end - chunk.begin,
               " elements but has ", position - chunk.begin,
               position > chunk.end ? " or more" : "");
}

template <class Proto>
TensorType PlainType(const Proto& proto) {
  TensorType type{DTypeFromNumber(proto.data_type())};
  for (const int64_t dim : proto.dims()) type.shape.Append(dim);
  return type;
}

TensorType TypeOf(const BlobProto& head) {
  if (head.type() == kTensorBlob) {
    DOPPIO_CHECK(head.tensor().has_data_type(), "the tensor has no known data_type");
    return PlainType(head.tensor());
  }
  DOPPIO_CHECK(head.type() == kQuantizedBlob, "it has the type ", Quoted(head.type()),
               ", which Doppio cannot load");
  DOPPIO_CHECK(head.has_qtensor(), "the record has no qtensor");
  const QTensorProto& proto = head.qtensor();
  TensorType type = PlainType(proto);
  DOPPIO_CHECK(type.dtype == DType::kUint8 || type.dtype == DType::kInt32,
               "expected a quantized tensor of uint8 or int32 but got ", type);
  DOPPIO_CHECK(!proto.is_multiparam(), "a minidb cannot hold per-channel quantization");
  DOPPIO_CHECK(proto.scale() > 0 && proto.scale() <= std::numeric_limits<float>::max() &&
                   proto.bias() >= INT32_MIN && proto.bias() <= INT32_MAX &&
                   proto.bias() == static_cast<int32_t>(proto.bias()),
               "the scale ", proto.scale(), " or the zero point ", proto.bias(),
               " is out of range");
  type.quantization = Quantization::PerTensor(static_cast<float>(proto.scale()),
                                              static_cast<int32_t>(proto.bias()));
  return type;
}

// Sets the chunks' ranges, and checks that they cover the tensor once. An element takes at least a
// byte of the file, which bounds the tensor before it is allocated.
void PlaceChunks(std::vector<Chunk>& chunks, const TensorType& type) {
  const int64_t size = CheckedSize(type.shape);
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (Chunk& chunk : chunks) {
    DOPPIO_CHECK(TypeOf(chunk.head) == type, "one chunk is of ", type, " and another of ",
                 TypeOf(chunk.head));
    const TensorProto& proto = chunk.head.tensor();
    chunk.begin = proto.segment().begin();
    chunk.end = proto.has_segment() ? proto.segment().end() : size;
    DOPPIO_CHECK(chunk.begin >= 0 && chunk.begin <= chunk.end && chunk.end <= size &&
                     std::cmp_less_equal(chunk.end - chunk.begin, chunk.bytes),
                 "a record of ", chunk.bytes, " bytes cannot hold elements ", chunk.begin, " to ",
                 chunk.end, " of ", type);
    ranges.emplace_back(chunk.begin, chunk.end);
  }
  std::ranges::sort(ranges);
  ranges.emplace_back(size, size);
  int64_t position = 0;
  for (const auto& [begin, end] : ranges) {
    DOPPIO_CHECK(begin <= position, "the chunk with elements ", position, " to ", begin, " of ",
                 type, " is missing; the file may be truncated");
    DOPPIO_CHECK(begin == position, "more than one chunk has element ", begin);
    position = end;
  }
}

Blob ReadBlob(const Input& input, const std::vector<std::string_view>& values) {
  std::vector<Chunk> chunks;
  for (const std::string_view value : values) chunks.push_back(ReadChunk(value));
  const BlobProto& head = chunks.front().head;
  Blob blob;
  const bool never_set =
      head.tensor().has_data_type() && head.tensor().data_type() == TensorProto::UNDEFINED;
  if (never_set || head.type() == kMutexBlob) return blob;
  if (head.type() == kStringBlob) {
    DOPPIO_CHECK(chunks.size() == 1 && head.content_num_chunks() <= 1,
                 "a string must be in one record");
    blob.Emplace<std::string>(head.content());
    return blob;
  }
  const TensorType type = TypeOf(head);
  PlaceChunks(chunks, type);
  blob = Tensor(type);
  for (const Chunk& chunk : chunks) DecodeChunk(input, chunk, blob.mutable_tensor());
  return blob;
}

// The values of all records, by the name of their blob.
std::map<std::string_view, std::vector<std::string_view>> IndexRecords(std::string_view content) {
  constexpr size_t kHeaderBytes = 2 * sizeof(uint32_t);
  DOPPIO_CHECK(!content.empty(), "the file is empty");
  std::map<std::string_view, std::vector<std::string_view>> records;
  for (size_t offset = 0, number = 0; offset < content.size(); ++number) {
    const std::string_view rest = content.substr(offset);
    const auto require = [&](uint64_t bytes) {
      DOPPIO_CHECK(bytes <= rest.size(), "the file is truncated or damaged: record ", number,
                   " at offset ", offset, " needs ", bytes, " bytes, but ", rest.size(), " remain");
    };
    require(kHeaderBytes);
    const uint64_t key_bytes = LoadNumber<uint32_t>(rest.data());
    const uint64_t value_bytes = LoadNumber<uint32_t>(rest.data() + sizeof(uint32_t));
    require(kHeaderBytes + key_bytes + value_bytes);
    DOPPIO_CHECK(key_bytes > 0 && value_bytes > 0, "the file is damaged: record ", number,
                 " at offset ", offset, " is empty");
    const std::string_view key = rest.substr(kHeaderBytes, key_bytes);
    records[key.substr(0, key.find(kChunkMark))].push_back(
        rest.substr(kHeaderBytes + key_bytes, value_bytes));
    offset += kHeaderBytes + key_bytes + value_bytes;
  }
  return records;
}

}  // namespace

BlobMap ParseMinidb(const Input& input, const ReadOptions& options) {
  BlobMap blobs;
  for (const auto& record : IndexRecords(AsText(input.bytes))) {
    if (options.wanted && !options.wanted(record.first)) continue;
    Blob blob =
        Within(Text("blob ", Quoted(record.first)), [&] { return ReadBlob(input, record.second); });
    if (!blob.empty()) blobs.emplace(record.first, std::move(blob));
  }
  return blobs;
}

}  // namespace io

BlobMap ParseMinidb(std::string_view content) { return io::ParseMinidb(io::InMemory(content), {}); }

}  // namespace doppio
