#include <algorithm>
#include <charconv>
#include <utility>

#include "core/base/error_kind.h"
#include "core/cpu/float_mode.h"
#include "core/io/file.h"
#include "core/io/minidb.h"
#include "core/io/minidb_record.h"
#include "core/io/wire.h"
#include "core/tensor/unreadable_blob.h"
#include "core/tensor/vocabulary.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio {
namespace io {
namespace {

struct Entry {
  std::string name;  // That of the record's blob.
  Input value;
  const Entry* next = nullptr;  // The same blob's next record.
  Blob* blob = nullptr;         // Where to read it to. Null except in a blob's first record.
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
  // `single` is the wire type of an element that is not packed.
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
int64_t DecodeVarints(Input from, T* to, int64_t room) {
  int64_t count = 0;
  const auto store = [&](const auto numbers) {
    count += std::ssize(numbers);
    if (count > room) return;
    T* element = to + (count - std::ssize(numbers));
    for (const int64_t number : numbers) {
      const auto value = static_cast<T>(number);
      DOPPIO_CHECK(int64_t{value} == number, "the element ", int64_t{number},
                   " does not fit its type");
      *element++ = value;
    }
  };
  while (!from.empty()) {
    // A slice goes on to the end of the number that it stops in.
    const std::string_view ahead = from.Peek(kSliceBytes + kMaxVarintBytes);
    size_t size = std::min(kSliceBytes, ahead.size());
    while (size < ahead.size() && static_cast<uint8_t>(ahead[size - 1]) >= 0x80) ++size;
    ForVarints(from.Take(size).View(), store);
  }
  return count;
}

// Stores a field's elements from `position` on, if they end by `end`. Returns how many there are.
int64_t Decode(const Input& from, Encoding encoding, Tensor& tensor, int64_t position,
               int64_t end) {
  if (encoding == Encoding::kNoElements) return 0;
  const DType dtype = tensor.dtype();
  if (encoding == Encoding::kString) {
    if (position < end) tensor.mutable_values<std::string>()[position] = from.String();
    return 1;
  }
  std::byte* to = tensor.mutable_bytes().data() + position * SizeOf(dtype);
  int64_t count = 0;
  if (encoding == Encoding::kVarints) {
    Dispatch<bool, int8_t, uint8_t, int16_t, uint16_t, int32_t, int64_t>(
        dtype == DType::kHalf ? DType::kUint16 : dtype,
        [&]<class T>(T) { count = DecodeVarints(from, reinterpret_cast<T*>(to), end - position); });
    return count;
  }
  const size_t item_bytes = encoding == Encoding::kBfloat16 ? 2 : SizeOf(dtype);
  DOPPIO_CHECK(from.size() % item_bytes == 0, from.size(), " bytes are not whole elements");
  count = static_cast<int64_t>(from.size() / item_bytes);
  if (count > end - position) return count;
  if (encoding == Encoding::kBfloat16) {
    WidenBfloat16(from, to);
  } else {
    CopyElements(from, dtype, to);
  }
  return count;
}

void DecodeChunk(const MinidbRecord& chunk, Tensor& tensor) {
  const auto [begin, end] = *chunk.segment;
  int64_t position = begin;
  for (Input fields = chunk.tensor; !fields.empty() && position <= end;) {
    const WireField field = TakeField(fields);
    position += Decode(field.value, EncodingOf(field, chunk), tensor, position, end);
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
                     std::cmp_less_equal(end - begin, chunk.tensor.size()),
                 "a record of ", chunk.tensor.size(), " bytes cannot hold elements ", begin, " to ",
                 end, " of ", type);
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

Tensor ReadTensor(std::span<MinidbRecord> chunks) {
  const TensorType type = chunks.front().type;
  PlaceChunks(chunks, type);
  Tensor tensor(type);
  for (const MinidbRecord& chunk : chunks) DecodeChunk(chunk, tensor);
  return tensor;
}

void ReadIndex(const std::string& settings, const Tensor& keys, Blob& blob) {
  int64_t max_elements = 0;
  const auto [end, error] =
      std::from_chars(settings.data(), settings.data() + settings.size(), max_elements);
  const std::string frozen = settings.substr(static_cast<size_t>(end - settings.data()));
  DOPPIO_CHECK(error == std::errc() && (frozen == " 0" || frozen == " 1"),
               "expected an index's max_elements and then 0 or 1, but got ",
               Quoted(settings.substr(0, 40)));
  auto& index = blob.Emplace<Vocabulary>(keys.dtype(), max_elements);
  index.Load(keys);
  if (frozen == " 1") index.Freeze();
}

void ReadBlob(const Entry& first, Blob& blob) {
  std::vector<MinidbRecord> chunks;
  for (const Entry* entry = &first; entry != nullptr; entry = entry->next) {
    chunks.push_back(ParseMinidbRecord(entry->value));
  }
  const MinidbRecord::Kind kind = chunks.front().kind;
  DOPPIO_CHECK(std::ranges::count(chunks, kind, &MinidbRecord::kind) == std::ssize(chunks),
               "its records are of different kinds");
  if (kind == MinidbRecord::Kind::kString) {
    DOPPIO_CHECK(chunks.size() == 1, "a string must be in one record");
    blob.Emplace<std::string>(chunks.front().content.String());
  } else if (kind == MinidbRecord::Kind::kTensor) {
    blob = ReadTensor(chunks);
  } else if (kind == MinidbRecord::Kind::kIndex) {
    const Tensor keys = ReadTensor(chunks);
    ReadIndex(chunks.front().content.String(), keys, blob);
  } else if (kind == MinidbRecord::Kind::kUnreadable) {
    blob.Emplace<UnreadableBlob>().kind = Text("a ", Quoted(chunks.front().content.Peek(200)));
  }
}

// Tools that take the file for text may add a line end.
bool IsAtEnd(const Input& rest) {
  return rest.empty() || (rest.size() <= 2 && (rest.View() == "\n" || rest.View() == "\r\n"));
}

std::vector<Entry> ListRecords(Input rest) {
  constexpr size_t kHeaderBytes = 2 * sizeof(uint32_t);
  DOPPIO_CHECK(!IsAtEnd(rest), "the file is empty");
  std::vector<Entry> entries;
  while (!IsAtEnd(rest)) {
    const auto require = [&](uint64_t bytes) {
      DOPPIO_CHECK(bytes <= rest.size(), "the file is truncated or damaged: record ",
                   entries.size(), " at offset ", rest.offset(), " needs ", bytes, " bytes, but ",
                   rest.size(), " remain");
    };
    require(kHeaderBytes);
    const char* const header = rest.Peek(kHeaderBytes).data();
    const uint64_t key_bytes = LoadNumber<uint32_t>(header);
    const uint64_t value_bytes = LoadNumber<uint32_t>(header + sizeof(uint32_t));
    require(kHeaderBytes + key_bytes + value_bytes);
    DOPPIO_CHECK(key_bytes > 0 && value_bytes > 0, "the file is damaged: record ", entries.size(),
                 " at offset ", rest.offset(), " is empty");
    rest.Take(kHeaderBytes);
    const std::string_view key = rest.Take(key_bytes).View();
    entries.push_back({std::string(key.substr(0, key.find(kChunkMark))), rest.Take(value_bytes)});
  }
  return entries;
}

// Only a file that Doppio wrote says whether it is complete.
void CheckNothingFollows(const Entry& last) {
  for (Input fields = last.value; !fields.empty();) {
    const WireField field = TakeField(fields);
    DOPPIO_CHECK(!field.IsVarint(kBlobsAfterField), "the file is truncated: it ends here, but had ",
                 field.integer, field.integer == 1 ? " more blob" : " more blobs");
  }
}

// Chains each wanted blob's records, and gives the first of them a place in `blobs`.
void LinkRecords(std::vector<Entry>& entries, const ReadOptions& options, BlobMap& blobs) {
  std::vector<Entry*> by_name;
  for (Entry& entry : entries) by_name.push_back(&entry);
  std::ranges::stable_sort(by_name, {}, &Entry::name);
  Entry* previous = nullptr;
  for (Entry* entry : by_name) {
    if (previous != nullptr && previous->name == entry->name) {
      previous->next = entry;
    } else if (!options.wanted || options.wanted(entry->name)) {
      entry->blob = &blobs.try_emplace(blobs.end(), entry->name)->second;
    }
    previous = entry;
  }
}

}  // namespace

BlobMap ParseMinidb(const Input& input, const ReadOptions& options) {
  const cpu::FloatMode float_mode;
  std::vector<Entry> entries = ListRecords(input);
  Within("blob", entries.back().name, [&] { CheckNothingFollows(entries.back()); });
  BlobMap blobs;
  LinkRecords(entries, options, blobs);
  // In the file's order, so that it is read front to back.
  for (const Entry& entry : entries) {
    if (entry.blob == nullptr) continue;
    Within("blob", entry.name, [&] { ReadBlob(entry, *entry.blob); });
    if (entry.blob->empty()) blobs.erase(entry.name);
  }
  return blobs;
}

}  // namespace io

BlobMap ParseMinidb(std::string_view content) try {
  return io::ParseMinidb(io::Input(content), {});
} catch (...) {
  RethrowAs(ErrorKind::kInvalidModel);
}

}  // namespace doppio
