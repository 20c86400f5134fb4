#pragma once

#include <bit>
#include <cstddef>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "core/io/input.h"
#include "doppio/error.h"
#include "doppio/tensor.h"

// What the readers and writers of all formats share.

namespace doppio::io {

static_assert(std::endian::native == std::endian::little,
              "files are copied without swapping bytes");

inline std::string_view AsText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// A number at any alignment.
template <class T>
T LoadNumber(const char* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}
template <class T>
void AppendNumber(std::string& to, T value) {
  to.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// Rethrows the current exception. An Error keeps its kind, and gets `where` in front of its
// message.
[[noreturn]] void RethrowWithin(std::string_view where);

// Returns `action()`, and puts `where` in front of its error.
template <class F>
auto Within(std::string_view where, const F& action) try {
  return action();
} catch (const std::exception&) {
  RethrowWithin(where);
}
// The same for one of many items, as in `blob "w"`, which is formatted only on failure.
template <class F>
auto Within(std::string_view kind, std::string_view name, const F& action) try {
  return action();
} catch (const std::exception&) {
  RethrowWithin(Text(kind, ' ', Quoted(name)));
}

// The number of elements. Throws for a negative dimension and on overflow.
int64_t CheckedSize(const Shape& shape);

// Copies a file's elements into a tensor's. Any nonzero byte is a true bool.
void CopyElements(const Input& from, DType dtype, std::byte* to);
// Turns bfloat16 elements into floats, which is exact.
void WidenBfloat16(const Input& from, std::byte* to);

// The names of the formats of fused rows in files, such as "4bit". kUnknown has the empty name.
std::string_view RowFormatName(RowFormat format);
RowFormat ParseRowFormat(std::string_view name);

}  // namespace doppio::io
