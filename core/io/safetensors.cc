#include "core/io/safetensors.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "core/base/error_kind.h"
#include "core/cpu/float_mode.h"
#include "core/io/file.h"
#include "core/io/signatures.h"
#include "core/tensor/unreadable_blob.h"

namespace doppio {
namespace io {
namespace {

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr size_t kAlignment = 64;

// Covers the type as well as the elements. docs/formats.md defines it.
std::string Checksum(const Tensor& tensor) {
  std::string type;
  AppendNumber(type, static_cast<int64_t>(tensor.dtype()));
  type += AsText(std::as_bytes(tensor.shape().dims()));
  if (const Quantization& quantization = tensor.quantization()) {
    type += AsText(std::as_bytes(quantization.scales()));
    type += AsText(std::as_bytes(quantization.zero_points()));
    AppendNumber(type, int64_t{quantization.axis()});
  }
  return Text(XXH3_64bits_withSeed(tensor.bytes().data(), tensor.bytes().size(),
                                   XXH3_64bits(type.data(), type.size())));
}

// The tensors must cover the data exactly, without gaps or overlaps.
void CheckLayout(std::vector<SafetensorsEntry>& entries, size_t data_bytes) {
  std::ranges::sort(entries, {},
                    [](const auto& entry) { return std::pair(entry.begin, entry.end); });
  uint64_t position = 0;
  for (const SafetensorsEntry& entry : entries) {
    DOPPIO_CHECK(entry.begin == position && entry.end >= position, "tensor ", Quoted(entry.name),
                 " lies at bytes ", entry.begin, " to ", entry.end, ", but should start at ",
                 position);
    DOPPIO_CHECK(entry.end <= data_bytes, "the file is truncated: tensor ", Quoted(entry.name),
                 " ends at byte ", entry.end, " of the data, which has ", data_bytes);
    position = entry.end;
  }
  DOPPIO_CHECK(position == data_bytes, data_bytes - position, " bytes follow the last tensor");
}

// `mapping` is null, or the whole file. A tensor that needs no conversion then refers to it.
Tensor ReadEntry(const SafetensorsEntry& entry, const Input& data,
                 const std::shared_ptr<const void>& mapping) {
  const DType dtype = entry.type.dtype;
  const size_t item_bytes = entry.bfloat16 ? 2 : SizeOf(dtype);
  const int64_t bytes =
      CheckedMultiply(CheckedSize(entry.type.shape), static_cast<int64_t>(item_bytes));
  DOPPIO_CHECK(static_cast<uint64_t>(bytes) == data.size(), entry.type, " takes ", bytes,
               " bytes, but has ", data.size());
  if (mapping && !entry.bfloat16 && dtype != DType::kBool && data.offset() % item_bytes == 0) {
    const std::byte* const start = static_cast<const std::byte*>(mapping.get()) + data.offset();
    platform::PreferHugePages(start, data.size());
    return Tensor::Adopt({start, data.size()}, entry.type, mapping);
  }
  Tensor tensor(entry.type);
  if (entry.bfloat16) {
    WidenBfloat16(data, tensor.mutable_bytes().data());
  } else {
    CopyElements(data, dtype, tensor.mutable_bytes().data());
  }
  DOPPIO_CHECK(entry.checksum.empty() || entry.checksum == Checksum(tensor),
               "it does not match its checksum, so the file is damaged");
  return tensor;
}

// Leaves `content` at the data.
std::vector<SafetensorsEntry> TakeHeader(Input& content, Metadata* metadata = nullptr) {
  DOPPIO_CHECK(content.size() >= kLengthBytes, "the file is truncated: it has ", content.size(),
               " bytes");
  const auto header_bytes = LoadNumber<uint64_t>(content.Take(kLengthBytes).View().data());
  DOPPIO_CHECK(header_bytes <= kMaxHeaderBytes, "the header claims ", header_bytes,
               " bytes, past the limit of ", kMaxHeaderBytes);
  DOPPIO_CHECK(header_bytes <= content.size(), "the file is truncated: the header has ",
               content.size(), " of its ", header_bytes, " bytes");
  std::vector<SafetensorsEntry> entries =
      ParseSafetensorsHeader(content.Take(header_bytes).View(), metadata);
  CheckLayout(entries, content.size());
  return entries;
}

}  // namespace

BlobMap ParseSafetensors(Input content, const ReadOptions& options, Metadata* metadata) {
  const cpu::FloatMode float_mode;
  const std::shared_ptr<const void> mapping =
      options.map && content.file() != nullptr ? content.file()->Map() : nullptr;
  BlobMap blobs;
  for (const SafetensorsEntry& entry : TakeHeader(content, metadata)) {
    const Input data = content.Take(entry.end - entry.begin);
    if (options.wanted && !options.wanted(entry.name)) continue;
    Blob& blob = blobs[entry.name];
    if (entry.unreadable.empty()) {
      blob = Within("tensor", entry.name, [&] { return ReadEntry(entry, data, mapping); });
    } else {
      blob.Emplace<UnreadableBlob>().kind = Text("a tensor of ", Quoted(entry.unreadable));
    }
  }
  return blobs;
}

}  // namespace io

BlobMap ParseSafetensors(std::string_view content) try {
  return io::ParseSafetensors(io::Input(content), {});
} catch (...) {
  RethrowAs(ErrorKind::kInvalidModel);
}

bool HasChecksums(const std::string& path) {
  return io::ParseFile(path, [&](io::Input content) {
    return io::LooksLikeSafetensors(content.Peek(io::kSignatureBytes)) &&
           std::ranges::none_of(io::Within(path, [&] { return io::TakeHeader(content); }),
                                [](const auto& entry) { return entry.checksum.empty(); });
  });
}

void WriteSafetensors(const std::string& path, const BlobMap& blobs) try {
  const cpu::FloatMode float_mode;
  io::WriteSafetensors(path, blobs, {});
} catch (...) {
  RethrowAs(ErrorKind::kUnsupported);
}

void io::WriteSafetensors(const std::string& path, const BlobMap& blobs, const Metadata& metadata) {
  std::vector<SafetensorsEntry> entries;
  uint64_t position = 0;
  // The format allows no padding, so tensors are sorted by the largest power of two that divides
  // their size. Each is then aligned to its element, and to a cache line if its size allows.
  for (size_t alignment = kAlignment; alignment > 0; alignment /= 2) {
    for (const auto& [name, blob] : blobs) {
      const Tensor& tensor = blob.tensor();
      DOPPIO_CHECK(blob.is_tensor() && tensor.dtype() != DType::kString, path,
                   ": safetensors cannot hold ", Quoted(name), ", which is ", blob.Describe(),
                   blob.Holds<UnreadableBlob>() ? "" : "; a .minidb file may");
      const size_t bytes = tensor.bytes().size();
      if (size_t{1} << std::countr_zero(bytes | kAlignment) != alignment) continue;
      entries.push_back({name, tensor.type(), false, position, position + bytes, Checksum(tensor)});
      position += bytes;
    }
  }
  std::string header = Within(path, [&] { return FormatSafetensorsHeader(entries, metadata); });
  while ((kLengthBytes + header.size()) % kAlignment != 0) header += ' ';
  DOPPIO_CHECK(header.size() <= kMaxHeaderBytes, path, ": the header would take ", header.size(),
               " bytes, past the limit of ", kMaxHeaderBytes);
  std::string length;
  AppendNumber(length, uint64_t{header.size()});

  platform::AtomicFile file(path);
  file.Write(length + header);
  for (const auto& entry : entries) file.Write(blobs.at(entry.name).tensor().bytes());
  file.Commit();
}

}  // namespace doppio
