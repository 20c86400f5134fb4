#include "core/io/wire.h"

#include "doppio/error.h"

namespace doppio::io {

WireField TakeField(Input& data) {
  const std::string_view head = data.Peek(2 * kMaxVarintBytes);
  std::string_view rest = head;
  const uint64_t tag = TakeVarint(rest);
  WireField field{tag >> 3, static_cast<WireType>(tag & 7)};
  DOPPIO_CHECK(field.number != 0, "a field has the number 0");
  uint64_t size = 0;
  switch (field.type) {
    case WireType::kVarint: {
      std::string_view after = rest;
      field.integer = static_cast<int64_t>(TakeVarint(after));
      size = rest.size() - after.size();
      break;
    }
    case WireType::kFixed64:
      size = 8;
      break;
    case WireType::kFixed32:
      size = 4;
      break;
    case WireType::kBytes:
      size = TakeVarint(rest);
      break;
    default:
      Fail("field ", field.number, " has the unknown wire type ", tag & 7);
  }
  const size_t prefix = head.size() - rest.size(), left = data.size() - prefix;
  DOPPIO_CHECK(size <= left, "a field of ", size, " bytes starts ", left, " bytes before the end");
  field.whole = field.value = data.Take(prefix + size);
  field.value.Take(prefix);
  return field;
}

}  // namespace doppio::io
