#pragma once

#include <cstdint>
#include <string_view>

#include "core/io/varint.h"

// Reads protobuf's binary form, one field at a time. It lets large arrays go from a file to a
// tensor without a copy in a message.

namespace doppio::io {

enum class WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

constexpr uint64_t WireTag(int number, WireType type) {
  return static_cast<uint64_t>(number) << 3 | static_cast<uint64_t>(type);
}

struct WireField {
  uint64_t number = 0;
  WireType type = WireType::kVarint;
  std::string_view value;  // Without its length.
  std::string_view whole;  // With its tag.

  bool Is(int field_number, WireType field_type) const {
    return number == static_cast<uint64_t>(field_number) && type == field_type;
  }
  bool IsBytes(int field_number) const { return Is(field_number, WireType::kBytes); }
  bool IsVarint(int field_number) const { return Is(field_number, WireType::kVarint); }
  // For a varint.
  int64_t integer() const {
    std::string_view digits = value;
    return static_cast<int64_t>(TakeVarint(digits));
  }
};

// Removes the field from the front of `data`. Throws if it is cut short or malformed.
WireField TakeField(std::string_view& data);

}  // namespace doppio::io
