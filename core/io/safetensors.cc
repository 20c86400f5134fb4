#include "core/io/safetensors.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "core/io/file.h"
#include "core/io/signatures.h"
#include "core/platform/platform.h"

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

// With `map`, refers to `data` where it can be used as it lies.
Tensor ReadEntry(const Input& input, const SafetensorsEntry& entry, std::string_view data,
                 bool map) {
  const DType dtype = entry.type.dtype;
  const size_t item_bytes = entry.bfloat16 ? 2 : SizeOf(dtype);
  const int64_t bytes =
      CheckedMultiply(CheckedSize(entry.type.shape), static_cast<int64_t>(item_bytes));
  DOPPIO_CHECK(static_cast<uint64_t>(bytes) == data.size(), entry.type, " takes ", bytes,
               " bytes, but has ", data.size());
  if (map && !entry.bfloat16 && dtype != DType::kBool &&
      reinterpret_cast<uintptr_t>(data.data()) % item_bytes == 0) {
    platform::PreferHugePages(data.data(), data.size());
    return Tensor::Adopt(AsBytes(data), entry.type, input.owner);
  }
  Tensor tensor(entry.type);
  if (entry.bfloat16) {
    WidenBfloat16(input, data, tensor.mutable_bytes().data());
  } else {
    CopyElements(input, data, dtype, tensor.mutable_bytes().data());
  }
  DOPPIO_CHECK(entry.checksum.empty() || entry.checksum == Checksum(tensor),
               "it does not match its checksum, so the file is damaged");
  return tensor;
}

// Leaves `content` at the data.
std::vector<SafetensorsEntry> TakeHeader(std::string_view& content) {
  DOPPIO_CHECK(content.size() >= kLengthBytes, "the file is truncated: it has ", content.size(),
               " bytes");
  const auto header_bytes = LoadNumber<uint64_t>(content.data());
  content.remove_prefix(kLengthBytes);
  DOPPIO_CHECK(header_bytes <= kMaxHeaderBytes, "the header claims ", header_bytes,
               " bytes, past the limit of ", kMaxHeaderBytes);
  DOPPIO_CHECK(header_bytes <= content.size(), "the file is truncated: the header has ",
               content.size(), " of its ", header_bytes, " bytes");
  std::vector<SafetensorsEntry> entries = ParseSafetensorsHeader(content.substr(0, header_bytes));
  content.remove_prefix(header_bytes);
  CheckLayout(entries, content.size());
  return entries;
}

}  // namespace

BlobMap ParseSafetensors(const Input& input, const ReadOptions& options) {
  std::string_view content = input.text();
  BlobMap blobs;
  for (const SafetensorsEntry& entry : TakeHeader(content)) {
    if (options.wanted && !options.wanted(entry.name)) continue;
    blobs[entry.name] = Within("tensor", entry.name, [&] {
      return ReadEntry(input, entry, content.substr(entry.begin, entry.end - entry.begin),
                       options.map);
    });
  }
  return blobs;
}

}  // namespace io

BlobMap ParseSafetensors(std::string_view content) {
  return io::ParseSafetensors(io::InMemory(content), {});
}

bool HasChecksums(const std::string& path) {
  const io::Input input = platform::MapFile(path);
  std::string_view content = input.text();
  return io::LooksLikeSafetensors(content) &&
         std::ranges::none_of(io::Within(path, [&] { return io::TakeHeader(content); }),
                              [](const auto& entry) { return entry.checksum.empty(); });
}

void WriteSafetensors(const std::string& path, const BlobMap& blobs) {
  std::vector<io::SafetensorsEntry> entries;
  uint64_t position = 0;
  // The format allows no padding. In this order each tensor is still aligned for mapping: to its
  // element, and to a cache line if its size is a multiple of one.
  for (size_t alignment = io::kAlignment; alignment > 0; alignment /= 2) {
    for (const auto& [name, blob] : blobs) {
      const Tensor& tensor = blob.tensor();
      DOPPIO_CHECK(blob.is_tensor() && tensor.dtype() != DType::kString, path, ": ", Quoted(name),
                   " is ", blob.Describe(), ", which safetensors cannot hold");
      const size_t bytes = tensor.bytes().size();
      if (size_t{1} << std::countr_zero(bytes | io::kAlignment) != alignment) continue;
      entries.push_back(
          {name, tensor.type(), false, position, position + bytes, io::Checksum(tensor)});
      position += bytes;
    }
  }
  std::string header = io::Within(path, [&] { return io::FormatSafetensorsHeader(entries); });
  while ((io::kLengthBytes + header.size()) % io::kAlignment != 0) header += ' ';
  DOPPIO_CHECK(header.size() <= io::kMaxHeaderBytes, path, ": the header would take ",
               header.size(), " bytes, past the limit of ", io::kMaxHeaderBytes);
  std::string length;
  io::AppendNumber(length, uint64_t{header.size()});

  platform::AtomicFile file(path);
  file.Write(length + header);
  for (const auto& entry : entries) file.Write(blobs.at(entry.name).tensor().bytes());
  file.Commit();
}

}  // namespace doppio
