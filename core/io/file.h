#pragma once

#include <bit>
#include <cstddef>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "core/platform/platform.h"
#include "doppio/error.h"
#include "doppio/tensor.h"

// What the readers and writers of all formats share.

namespace doppio::io {

static_assert(std::endian::native == std::endian::little, "files are copied as they lie in memory");

inline std::string_view AsText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
inline std::span<const std::byte> AsBytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}

// A file, or the caller's memory in its place.
using Input = platform::MappedFile;
inline Input InMemory(std::string_view content) { return {AsBytes(content)}; }

// Lets go of the pages of a part that has been copied, so that a large file and its tensors are
// never both resident. Small parts are not worth a system call.
inline void Release(const Input& input, std::string_view part) {
  if (input.release != nullptr && part.size() >= size_t{1} << 16) input.release(AsBytes(part));
}

// Calls `copy(slice, items before it)` on all of `data`, which lies in `input`. It releases each
// slice.
template <class F>
void Consume(const Input& input, std::string_view data, size_t item_bytes, const F& copy) {
  constexpr size_t kSliceItems = size_t{1} << 21;
  for (size_t items = 0; !data.empty(); items += kSliceItems) {
    const std::string_view slice = data.substr(0, kSliceItems * item_bytes);
    copy(slice, items);
    Release(input, slice);
    data.remove_prefix(slice.size());
  }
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

// Throws the exception that is being handled again, with `where` in front of an error's message.
[[noreturn]] void RethrowWithin(std::string_view where);

// Returns `action()`, and puts `where` in front of its error.
template <class F>
auto Within(std::string_view where, const F& action) try {
  return action();
} catch (const std::exception&) {
  RethrowWithin(where);
}
// The same for one of many items, as in `blob "w"`, which is put in words only on failure.
template <class F>
auto Within(std::string_view kind, std::string_view name, const F& action) try {
  return action();
} catch (const std::exception&) {
  RethrowWithin(Text(kind, ' ', Quoted(name)));
}

// The number of elements. Throws for a negative dimension and on overflow.
int64_t CheckedSize(const Shape& shape);

// Copies a file's elements into a tensor's. Any nonzero byte is a true bool.
void CopyElements(const Input& input, std::string_view from, DType dtype, std::byte* to);
// Turns bfloat16 elements into floats, which is exact.
void WidenBfloat16(const Input& input, std::string_view from, std::byte* to);

}  // namespace doppio::io
