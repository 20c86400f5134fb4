#include "doppio/detail/file_format.h"

#include <string>
#include <vector>

#include "doppio/error.h"

namespace doppio {
namespace {

struct Known {
  FileFormat format;
  std::string_view name;
  std::string_view extensions;  // Each with a space after it.
};

constexpr Known kKnown[] = {
    {FileFormat::kText, "text", ".pbtxt .prototxt .textproto .txtpb .txt "},
    {FileFormat::kBinary, "binary", ".pb .binpb "},
    {FileFormat::kSafetensors, "safetensors", ".safetensors "},
    {FileFormat::kMinidb, "minidb", ".minidb .db .mdl "},
    {FileFormat::kNpy, "npy", ".npy "},
};

std::string LowerCase(std::string_view text) {
  std::string lower;
  for (const char c : text) lower += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

}  // namespace

FileFormat FormatOfPath(std::string_view path) {
  const size_t dot = path.rfind('.');
  if (dot == std::string_view::npos) return FileFormat::kUnknown;
  const std::string extension = LowerCase(path.substr(dot)) + ' ';
  for (const Known& known : kKnown) {
    if (known.extensions.find(extension) != std::string_view::npos) return known.format;
  }
  return FileFormat::kUnknown;
}

FileFormat TensorFormatOfPath(std::string_view path) {
  const FileFormat format = FormatOfPath(path);
  if (format >= FileFormat::kSafetensors) return format;
  const size_t dot = path.find_last_of("./\\");
  const std::string extension =
      dot < path.size() && path[dot] == '.' ? LowerCase(path.substr(dot)) : "";
  // A number or a pattern such as %d is no extension.
  DOPPIO_CHECK(extension.size() < 2 || extension[1] < 'a' || extension[1] > 'z', path,
               ": tensors cannot be written as ", extension,
               "; use a name that ends in .safetensors, .minidb or .npy");
  return FileFormat::kSafetensors;
}

FileFormat ParseFileFormat(std::string_view name) {
  std::vector<std::string> names;
  for (const Known& known : kKnown) {
    if (known.name == LowerCase(name)) return known.format;
    names.emplace_back(known.name);
  }
  Fail("expected one of the formats ", Join(names), " but got ", Quoted(name));
}

}  // namespace doppio
