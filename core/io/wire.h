#pragma once

#include <cstdint>
#include <string_view>

#include "core/io/file.h"
#include "core/io/varint.h"

// Reads protobuf's binary form, one field at a time. Unlike protobuf's parser and protozero, it
// needs no message in memory, so large arrays go straight from a file to their tensors.

namespace doppio::io {

enum class WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

constexpr uint64_t WireTag(int number, WireType type) {
  return static_cast<uint64_t>(number) << 3 | static_cast<uint64_t>(type);
}

struct WireField {
  uint64_t number = 0;
  WireType type = WireType::kVarint;
  int64_t integer = 0;  // The value of a varint.
  Input value{};        // Without the tag and the length.
  Input whole{};        // With them.

  bool Is(int field_number, WireType field_type) const {
    return number == static_cast<uint64_t>(field_number) && type == field_type;
  }
  bool IsBytes(int field_number) const { return Is(field_number, WireType::kBytes); }
  bool IsVarint(int field_number) const { return Is(field_number, WireType::kVarint); }
  // The value of a fixed-size field.
  template <class T>
  T As() const {
    return LoadNumber<T>(value.View().data());
  }
};

// Removes the field from the front of `data`. Throws if it is cut short or malformed.
WireField TakeField(Input& data);

}  // namespace doppio::io
