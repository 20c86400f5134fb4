#include <algorithm>
#include <utility>

#include "core/io/file.h"
#include "core/io/minidb.h"
#include "core/io/minidb_record.h"
#include "core/io/wire.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio {
namespace io {
namespace {

// A record as it lies in the file.
struct Entry {
  std::string_view name;  // That of its blob.
  std::string_view value;
};

enum class Encoding : uint8_t { kNoElements, kRaw, kBfloat16, kVarints, kString };

Encoding EncodingOf(const WireField& field, const MinidbRecord& chunk) {
  if (chunk.type.quantization) {
    constexpr int kData = QTensorProto::kDataFieldNumber;
    return field.IsBytes(kData) || field.IsVarint(kData) ? Encoding::kVarints
                                                         : Encoding::kNoElements;
  }
  const DType dtype = chunk.type.dtype;
  const int64_t format = chunk.data_format;
  // `single` is how the field holds one element, if it is not packed.
  const auto require = [&](bool suits, Encoding encoding, WireType single = WireType::kBytes) {
    DOPPIO_CHECK(field.type == single || field.type == WireType::kBytes, "field ", field.number,
                 " of a tensor has the wrong type");
    DOPPIO_CHECK(
        suits && format == (encoding == Encoding::kBfloat16 ? TensorProto::FMT_BFLOAT16
                                                            : TensorProto::FMT_PROTOBUF),
        "a tensor of ", dtype, " with data_format ", format, " cannot have ",
        TensorProto::descriptor()->FindFieldByNumber(static_cast<int>(field.number))->name());
    return encoding;
  };
  switch (field.number) {
    case TensorProto::kFloatDataFieldNumber:
      return require(dtype == DType::kFloat, Encoding::kRaw, WireType::kFixed32);
    case TensorProto::kDoubleDataFieldNumber:
      return require(dtype == DType::kDouble, Encoding::kRaw, WireType::kFixed64);
    case TensorProto::kByteDataFieldNumber:
      return require(SizeOf(dtype) <= 2, Encoding::kRaw);
    case TensorProto::kInt32DataFieldNumber:
      return require(SizeOf(dtype) <= 2 || dtype == DType::kInt32, Encoding::kVarints,
                     WireType::kVarint);
    case TensorProto::kInt64DataFieldNumber:
      return require(dtype == DType::kInt64, Encoding::kVarints, WireType::kVarint);
    case TensorProto::kStringDataFieldNumber:
      return require(dtype == DType::kString, Encoding::kString);
    case TensorProto::kRawDataFieldNumber:
      return require(dtype == DType::kFloat, Encoding::kBfloat16);
    default:
      return Encoding::kNoElements;
  }
}

// Stores at most `room` numbers, and returns how many there are.
template <class T>
int64_t DecodeVarints(std::string_view from, T* to, int64_t room) {
  int64_t count = 0;
  ForVarints(from, [&](const auto numbers) {
    count += std::ssize(numbers);
    if (count > room) return;
    T* element = to + (count - std::ssize(numbers));
    for (const int64_t number : numbers) {
      const auto value = static_cast<T>(number);
      DOPPIO_CHECK(int64_t{value} == number, "the element ", int64_t{number},
                   " does not fit its type");
      *element++ = value;
    }
  });
  return count;
}

// Stores a field's elements from `position` on, if they end by `end`. Returns how many there are.
int64_t Decode(const Input& input, std::string_view from, Encoding encoding, Tensor& tensor,
               int64_t position, int64_t end) {
  if (encoding == Encoding::kNoElements) return 0;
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
        [&]<class T>(T) { count = DecodeVarints(from, reinterpret_cast<T*>(to), end - position); });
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

void DecodeChunk(const Input& input, const MinidbRecord& chunk, Tensor& tensor) {
  const auto [begin, end] = *chunk.segment;
  int64_t position = begin;
  for (std::string_view fields = chunk.content; !fields.empty() && position <= end;) {
    const WireField field = TakeField(fields);
    position += Decode(input, field.value, EncodingOf(field, chunk), tensor, position, end);
  }
  DOPPIO_CHECK(position == end, "a record should hold ", end - begin, " elements but has ",
               position - begin, position > end ? " or more" : "");
}

// Gives every chunk a segment, sorts them, and checks that they cover the tensor once. An element
// takes at least a byte of the file, which bounds the tensor before it is allocated.
void PlaceChunks(std::span<MinidbRecord> chunks, const TensorType& type) {
  const int64_t size = CheckedSize(type.shape);
  for (MinidbRecord& chunk : chunks) {
    DOPPIO_CHECK(chunk.type == type, "one chunk is of ", type, " and another of ", chunk.type);
    if (!chunk.segment) chunk.segment = Range{0, size};
    const auto [begin, end] = *chunk.segment;
    DOPPIO_CHECK(begin >= 0 && begin <= end && end <= size &&
                     std::cmp_less_equal(end - begin, chunk.content.size()),
                 "a record of ", chunk.content.size(), " bytes cannot hold elements ", begin,
                 " to ", end, " of ", type);
  }
  std::ranges::sort(chunks, {}, [](const MinidbRecord& chunk) {
    return std::pair(chunk.segment->begin, chunk.segment->end);
  });
  int64_t position = 0;
  const auto continue_with = [&](Range segment) {
    DOPPIO_CHECK(segment.begin <= position, "the chunk with elements ", position, " to ",
                 segment.begin, " of ", type, " is missing; the file may be truncated");
    DOPPIO_CHECK(segment.begin == position, "more than one chunk has element ", segment.begin);
    position = segment.end;
  };
  for (const MinidbRecord& chunk : chunks) continue_with(*chunk.segment);
  continue_with({size, size});
}

Blob ReadBlob(const Input& input, std::span<const Entry> entries) {
  std::vector<MinidbRecord> chunks;
  for (const Entry& entry : entries) chunks.push_back(ParseMinidbRecord(entry.value));
  const MinidbRecord::Kind kind = chunks.front().kind;
  DOPPIO_CHECK(std::ranges::count(chunks, kind, &MinidbRecord::kind) == std::ssize(chunks),
               "its records are of different kinds");
  Blob blob;
  if (kind == MinidbRecord::Kind::kString) {
    DOPPIO_CHECK(chunks.size() == 1, "a string must be in one record");
    blob.Emplace<std::string>(chunks.front().content);
  } else if (kind == MinidbRecord::Kind::kTensor) {
    const TensorType type = chunks.front().type;
    PlaceChunks(chunks, type);
    blob = Tensor(type);
    for (const MinidbRecord& chunk : chunks) DecodeChunk(input, chunk, blob.mutable_tensor());
  }
  return blob;
}

// Sorted by name.
std::vector<Entry> ListRecords(std::string_view content) {
  constexpr size_t kHeaderBytes = 2 * sizeof(uint32_t);
  DOPPIO_CHECK(!content.empty(), "the file is empty");
  std::vector<Entry> entries;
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
    entries.push_back(
        {key.substr(0, key.find(kChunkMark)), rest.substr(kHeaderBytes + key_bytes, value_bytes)});
    offset += kHeaderBytes + key_bytes + value_bytes;
  }
  std::ranges::stable_sort(entries, {}, &Entry::name);
  return entries;
}

}  // namespace

BlobMap ParseMinidb(const Input& input, const ReadOptions& options) {
  const std::vector<Entry> entries = ListRecords(input.text());
  BlobMap blobs;
  for (auto end = entries.begin(); end != entries.end();) {
    const auto begin = end;
    const std::string_view name = begin->name;
    while (end != entries.end() && end->name == name) ++end;
    if (options.wanted && !options.wanted(name)) continue;
    Blob blob = Within("blob", name, [&] { return ReadBlob(input, {begin, end}); });
    if (!blob.empty()) blobs.emplace_hint(blobs.end(), name, std::move(blob));
  }
  return blobs;
}

}  // namespace io

BlobMap ParseMinidb(std::string_view content) { return io::ParseMinidb(io::InMemory(content), {}); }

}  // namespace doppio
