#include "core/io/npy.h"

#include <algorithm>
#include <charconv>

#include "core/base/error_kind.h"
#include "core/io/file.h"
#include "core/io/signatures.h"
#include "core/platform/platform.h"
#include "doppio/tensor_file.h"

namespace doppio {
namespace {

constexpr std::pair<std::string_view, DType> kDTypes[] = {
    {"f4", DType::kFloat}, {"f8", DType::kDouble}, {"f2", DType::kHalf},  {"b1", DType::kBool},
    {"i1", DType::kInt8},  {"u1", DType::kUint8},  {"i2", DType::kInt16}, {"u2", DType::kUint16},
    {"i4", DType::kInt32}, {"i8", DType::kInt64},
};

struct Header {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
};

void Skip(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

// What follows a key of the header, which is a Python dictionary.
std::string_view After(std::string_view header, std::string_view key) {
  const size_t found = header.find(key);
  DOPPIO_CHECK(found != std::string_view::npos, "the header has no ", key);
  header.remove_prefix(found + key.size());
  Skip(header, "'\": ");
  return header;
}

Shape ParseShape(std::string_view text) {
  DOPPIO_CHECK(text.starts_with('('), "the header's shape is not a tuple");
  text.remove_prefix(1);
  Shape shape;
  for (Skip(text, " "); !text.starts_with(')'); Skip(text, "L, ")) {  // Python 2 wrote 3L.
    int64_t dim = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), dim);
    DOPPIO_CHECK(error == std::errc(), "the header's shape is not a tuple of sizes");
    shape.Append(dim);
    text.remove_prefix(static_cast<size_t>(end - text.data()));
  }
  return shape;
}

Header ParseHeader(std::string_view text) {
  Header header;
  std::string_view descr = After(text, "descr");
  descr = descr.substr(0, descr.find_first_of("'\""));
  header.big_endian = descr.starts_with('>');
  Skip(descr, "<>|=");
  for (const auto& [name, dtype] : kDTypes) {
    if (name == descr) header.type.dtype = dtype;
  }
  DOPPIO_CHECK_AS(kUnsupported, header.type.dtype != DType::kUndefined, "the dtype ",
                  Quoted(descr.substr(0, 20)),
                  " is not supported; expected a float, a bool, a signed integer, uint8 or uint16");
  const std::string_view order = After(text, "fortran_order");
  header.fortran_order = order.starts_with("True");
  DOPPIO_CHECK(header.fortran_order || order.starts_with("False"),
               "the header's fortran_order is neither True nor False");
  header.type.shape = ParseShape(After(text, "shape"));
  return header;
}

// Splits the header's text off the front of `input`.
std::string_view TakeHeader(io::Input& input) {
  const std::string_view content = input.Peek(io::kSignatureBytes);
  constexpr size_t kVersionAt = 6, kLengthAt = 8;
  io::RejectForeignFile(content);
  DOPPIO_CHECK(io::LooksLikeNpy(content), "the file is not in NumPy's .npy format");
  DOPPIO_CHECK(content.size() >= kLengthAt + 4, "the file is truncated inside its header");
  const int version = content[kVersionAt];
  DOPPIO_CHECK(version >= 1 && version <= 3, "expected .npy version 1 to 3 but got ", version);
  const size_t length = version == 1 ? io::LoadNumber<uint16_t>(&content[kLengthAt])
                                     : io::LoadNumber<uint32_t>(&content[kLengthAt]);
  input.Take(kLengthAt + (version == 1 ? 2 : 4));
  DOPPIO_CHECK(length <= input.size(), "the file is truncated inside its header");
  return input.Take(length).View();
}

// Copies an array between two layouts, by halving its longest axis until a part fits the cache.
struct Reorder {
  size_t item_bytes;
  Shape from_strides, to_strides;  // In bytes.

  void Copy(Shape part, const char* from, std::byte* to) const {
    constexpr int64_t kTileElements = 1024;
    if (part.size() <= kTileElements) return CopyTile(part, 0, from, to);
    const auto axis = static_cast<int>(std::ranges::max_element(part) - part.begin());
    const int64_t whole = part[axis], half = whole / 2;
    part[axis] = half;
    Copy(part, from, to);
    part[axis] = whole - half;
    Copy(part, from + half * from_strides[axis], to + half * to_strides[axis]);
  }

  void CopyTile(const Shape& part, int axis, const char* from, std::byte* to) const {
    const int64_t count = part[axis], from_stride = from_strides[axis],
                  to_stride = to_strides[axis];
    for (int64_t i = 0; i < count; ++i) {
      if (axis + 1 < part.rank()) {
        CopyTile(part, axis + 1, from + i * from_stride, to + i * to_stride);
      } else if (item_bytes == 4) {
        std::memcpy(to + i * to_stride, from + i * from_stride, 4);
      } else {
        std::memcpy(to + i * to_stride, from + i * from_stride, item_bytes);
      }
    }
  }
};

Tensor FromFortranOrder(const Tensor& from) {
  Tensor to(from.type());
  const Shape& shape = to.shape();
  Reorder reorder{SizeOf(to.dtype()), {}, {}};
  const auto item_bytes = static_cast<int64_t>(reorder.item_bytes);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    reorder.from_strides.Append(shape.Product(0, axis) * item_bytes);
    reorder.to_strides.Append(shape.ProductFrom(axis + 1) * item_bytes);
  }
  reorder.Copy(shape, io::AsText(from.bytes()).data(), to.mutable_bytes().data());
  return to;
}

}  // namespace

Tensor io::ParseNpy(Input content) {
  const Header header = ParseHeader(TakeHeader(content));
  const size_t item_bytes = SizeOf(header.type.dtype);
  const auto bytes = static_cast<uint64_t>(
      CheckedMultiply(io::CheckedSize(header.type.shape), static_cast<int64_t>(item_bytes)));
  DOPPIO_CHECK(bytes == content.size(), bytes > content.size() ? "the file is truncated: " : "",
               header.type, " takes ", bytes, " bytes, but ", content.size(), " follow the header");
  Tensor tensor(header.type);
  CopyElements(content, tensor.dtype(), tensor.mutable_bytes().data());
  if (header.fortran_order && tensor.rank() > 1 && bytes > 0) tensor = FromFortranOrder(tensor);
  if (header.big_endian) {
    std::byte* data = tensor.mutable_bytes().data();
    for (size_t at = 0; at < bytes; at += item_bytes)
      std::reverse(data + at, data + at + item_bytes);
  }
  return tensor;
}

Tensor ParseNpy(std::string_view content) try {
  return io::ParseNpy(io::Input(content));
} catch (...) {
  RethrowAs(ErrorKind::kInvalidModel);
}

Tensor ReadNpy(const std::string& path) {
  return io::ParseFile(path, [&](const io::Input& file) {
    return io::Within(path, [&] { return io::ParseNpy(file); });
  });
}

void WriteNpy(const std::string& path, const Tensor& tensor) try {
  const auto dtype =
      std::ranges::find(kDTypes, tensor.dtype(), [](auto row) { return row.second; });
  DOPPIO_CHECK(dtype != std::end(kDTypes) && !tensor.quantization(), path, ": .npy cannot hold ",
               tensor.type());
  DOPPIO_CHECK(tensor.type().row_format == RowFormat::kUnknown, path,
               ": .npy cannot record the format of fused rows; write a safetensors file");
  std::string text = Text("{'descr': '<", dtype->first, "', 'fortran_order': False, 'shape': (");
  for (const int64_t dim : tensor.shape()) text += Text(dim, ", ");
  text += "), }";
  std::string start("\x93NUMPY\x01\x00", 8);
  while ((start.size() + sizeof(uint16_t) + text.size() + 1) % 64 != 0) text += ' ';
  text += '\n';
  io::AppendNumber(start, static_cast<uint16_t>(text.size()));

  platform::AtomicFile file(path);
  file.Write(start + text);
  file.Write(tensor.bytes());
  file.Commit();
} catch (...) {
  RethrowAs(ErrorKind::kUnsupported);
}

}  // namespace doppio
