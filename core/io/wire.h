#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Protobuf's binary form, one field at a time. It lets large arrays go between a file and a tensor
// without a copy in a message.

namespace doppio::io {

enum class WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

struct WireField {
  uint64_t number = 0;
  WireType type = WireType::kVarint;
  std::string_view value;  // Without its length.
  std::string_view whole;  // With its tag.

  bool IsBytes(int field_number) const {
    return number == static_cast<uint64_t>(field_number) && type == WireType::kBytes;
  }
};

// These remove what they read from the front of `data`, and throw if it is cut short or malformed.
uint64_t TakeVarint(std::string_view& data);
WireField TakeField(std::string_view& data);

void AppendVarint(std::string& to, uint64_t value);
// The tag and the length that precede `size` bytes of a field.
std::string FieldHeader(int number, size_t size);

}  // namespace doppio::io
