#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/io/wire.h"
#include "core/platform/platform.h"

namespace doppio::io {

// Writes protobuf's binary form, one field at a time. Long values are not copied, so they must
// stay alive until MoveTo.
class WireWriter {
 public:
  void Integer(int number, int64_t value);
  void Float(int number, float value);
  void Double(int number, double value);
  // Also for packed floats and doubles.
  void Bytes(int number, std::string_view value);
  // Packed. T is uint8_t, int32_t or int64_t.
  template <class T>
  void Integers(int number, std::span<const T> values);
  // Fields that are in binary form already.
  void Raw(std::string_view bytes);

  // A field that holds what `fill()` adds.
  template <class F>
  void Nested(int number, const F& fill) {
    Varint(WireTag(number, WireType::kBytes));
    Varint(0);  // A placeholder for the length; a longer one is inserted.
    const size_t start = copied_.size(), before = size();
    fill();
    SetLengthBefore(start, size() - before);
  }

  size_t size() const { return copied_.size() + borrowed_bytes_; }
  // Writes all fields to the file, and clears them.
  void MoveTo(platform::AtomicFile& file);
  std::string ToString() const;

 private:
  struct Borrowed {
    size_t at;  // Its position among the bytes of `copied_`.
    std::string_view bytes;
  };

  void ForPieces(const std::function<void(std::string_view)>& use) const;
  void Varint(uint64_t value);
  void SetLengthBefore(size_t start, size_t length);

  std::string copied_;
  std::vector<Borrowed> borrowed_;
  size_t borrowed_bytes_ = 0;
};

}  // namespace doppio::io
