#include "core/io/wire.h"

#include "doppio/error.h"

namespace doppio::io {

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

}  // namespace doppio::io
