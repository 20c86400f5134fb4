#include "interop/onnx/read_tensor.h"

#include <charconv>
#include <cstring>
#include <map>

#include "core/io/paths.h"
#include "interop/onnx/field_numbers.h"

namespace doppio::onnx {
namespace {

using namespace fields::tensor;
using Entries = std::map<std::string, std::string>;

Tensor FromBytes(const io::Input& bytes, const TensorType& type) {
  DOPPIO_CHECK(bytes.size() == type.bytes(), type, " needs ", type.bytes(), " bytes but has ",
               bytes.size());
  Tensor tensor(type);
  io::CopyElements(bytes, type.dtype, tensor.mutable_bytes().data());
  return tensor;
}

size_t NumberIn(const Entries& entries, const char* key, size_t fallback) {
  const auto found = entries.find(key);
  if (found == entries.end()) return fallback;
  const std::string& text = found->second;
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  DOPPIO_CHECK(error == std::errc() && end == text.data() + text.size(), "the ", key,
               " of its external data must be a number but is ", Quoted(text));
  return number;
}

// Empty if the location leads out of the folder, also by way of a link.
std::optional<std::string> PathInside(const std::string& folder, const std::string& location) try {
  const bool has_drive = location.find(':') == 1;
  if (location.starts_with('/') || has_drive) return std::nullopt;
  return io::ResolvePath({.root_folder = folder}, location, false);
} catch (const Error&) {
  return std::nullopt;
}

Tensor FromOtherFile(const Entries& entries, const TensorType& type,
                     const std::optional<std::string>& folder) {
  DOPPIO_CHECK(entries.contains("location"), "its external data has no location");
  const std::string& location = entries.at("location");
  DOPPIO_CHECK(folder, "its data is in ", Quoted(location),
               ", which a model that is given in memory cannot refer to");
  const std::optional<std::string> path = PathInside(*folder, location);
  DOPPIO_CHECK(path, "its data is in ", Quoted(location), ", which is outside the model's folder");
  if (!io::IsFile(*path)) {
    FailAs(ErrorKind::kIo, "its data is in ", Quoted(location),
           ", which is no file; it must be copied along with the model");
  }
  return io::ParseFile(*path, [&](io::Input file) {
    const size_t offset = NumberIn(entries, "offset", 0);
    const size_t length = NumberIn(entries, "length", type.bytes());
    DOPPIO_CHECK(offset <= file.size() && length <= file.size() - offset, Quoted(location), " has ",
                 file.size(), " bytes, but ", length, " are needed from ", offset, " on");
    file.Take(offset);
    return FromBytes(file.Take(length), type);
  });
}

// From the repeated field that the dtype uses. Small integers and float16 are stored as int32.
Tensor FromRepeatedField(const io::Input& message, const TensorType& type) {
  const bool fixed = type.dtype == DType::kFloat || type.dtype == DType::kDouble;
  const uint64_t number = type.dtype == DType::kFloat    ? kFloatData
                          : type.dtype == DType::kDouble ? kDoubleData
                          : type.dtype == DType::kInt64  ? kInt64Data
                                                         : kInt32Data;
  DOPPIO_CHECK(static_cast<size_t>(type.size()) <= message.size(), type, " has too few values");
  Tensor tensor(type);
  std::span<std::byte> rest = tensor.mutable_bytes();
  const auto next = [&](size_t bytes) {
    DOPPIO_CHECK(bytes <= rest.size(), type, " has too many values");
    return std::exchange(rest, rest.subspan(bytes)).data();
  };
  ForFields(message, [&](const io::WireField& field) {
    if (field.number != number) return;
    if (fixed) {
      DOPPIO_CHECK(field.type != io::WireType::kVarint, "the values of ", type, " are integers");
      return field.value.CopyTo(next(field.value.size()));
    }
    ForIntegers(field, [&](int64_t value) {
      if (type.dtype == DType::kBool) value = value != 0 ? 1 : 0;
      std::memcpy(next(SizeOf(type.dtype)), &value, SizeOf(type.dtype));
    });
  });
  DOPPIO_CHECK(rest.empty(), type, " has too few values");
  return tensor;
}

}  // namespace

std::pair<std::string, std::string> ReadEntry(const io::Input& message) {
  std::pair<std::string, std::string> entry;
  ForFields(message, [&](const io::WireField& field) {
    if (field.IsBytes(fields::entry::kKey)) entry.first = field.value.String();
    if (field.IsBytes(fields::entry::kValue)) entry.second = field.value.String();
  });
  return entry;
}

TensorMessage ReadTensor(const io::Input& message, const std::optional<std::string>& folder) {
  TensorMessage read;
  TensorType type;
  std::optional<io::Input> raw;
  Entries external;
  bool is_external = false;
  ForFields(message, [&](const io::WireField& field) {
    if (field.number == kDims) ForIntegers(field, [&](int64_t dim) { type.shape.Append(dim); });
    if (field.IsVarint(kDataType)) read.element_type = field.integer;
    if (field.IsBytes(kName)) read.name = field.value.String();
    if (field.IsBytes(kRawData)) raw = field.value;
    if (field.IsBytes(kExternalData)) external.insert(ReadEntry(field.value));
    if (field.IsVarint(kDataLocation)) is_external = field.integer == 1;
    if (field.IsBytes(kSegment)) FailAs(ErrorKind::kUnsupported, "a tensor is stored in segments");
  });
  type.dtype = ToDType(read.element_type);
  if (type.dtype == DType::kUndefined) return read;
  read.tensor = io::Within("tensor", read.name, [&] {
    Validate(type);
    if (is_external) return FromOtherFile(external, type, folder);
    return raw ? FromBytes(*raw, type) : FromRepeatedField(message, type);
  });
  return read;
}

}  // namespace doppio::onnx
