#include "core/io/wire.h"

#include "doppio/error.h"

namespace doppio::io {

uint64_t TakeVarint(std::string_view& data) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    DOPPIO_CHECK(!data.empty(), "it ends inside a number");
    const auto byte = static_cast<uint8_t>(data.front());
    data.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  Fail("a number has more than 64 bits");
}

WireField TakeField(std::string_view& data) {
  const std::string_view start = data;
  const uint64_t tag = TakeVarint(data);
  WireField field{tag >> 3, static_cast<WireType>(tag & 7), {}, {}};
  DOPPIO_CHECK(field.number != 0, "a field has the number 0");
  uint64_t size = 0;
  switch (field.type) {
    case WireType::kVarint: {
      std::string_view after = data;
      TakeVarint(after);
      size = data.size() - after.size();
      break;
    }
    case WireType::kFixed64:
      size = 8;
      break;
    case WireType::kFixed32:
      size = 4;
      break;
    case WireType::kBytes:
      size = TakeVarint(data);
      break;
    default:
      Fail("field ", field.number, " has the unknown wire type ", tag & 7);
  }
  DOPPIO_CHECK(size <= data.size(), "a field of ", size, " bytes starts ", data.size(),
               " bytes before the end");
  field.value = data.substr(0, size);
  data.remove_prefix(size);
  field.whole = start.substr(0, start.size() - data.size());
  return field;
}

void AppendVarint(std::string& to, uint64_t value) {
  for (; value >= 0x80; value >>= 7) to.push_back(static_cast<char>(value | 0x80));
  to.push_back(static_cast<char>(value));
}

std::string FieldHeader(int number, size_t size) {
  std::string header;
  AppendVarint(header, static_cast<uint64_t>(number << 3 | static_cast<int>(WireType::kBytes)));
  AppendVarint(header, size);
  return header;
}

}  // namespace doppio::io
