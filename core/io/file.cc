#include "core/io/file.h"

#include <algorithm>
#include <array>
#include <new>
#include <vector>

namespace doppio::io {
namespace {

// In the order of the enumeration.
constexpr std::array<std::string_view, 6> kRowFormatNames = {"",     "8bit", "8bit_half_scale",
                                                             "4bit", "2bit", "random"};

}  // namespace

void RethrowWithin(std::string_view where) {
  const std::string_view separator = where.empty() ? "" : ": ";
  try {
    throw;
  } catch (const Error& error) {
    FailAs(error.kind(), where, separator, error.what());
  } catch (const std::bad_alloc&) {
    FailAs(ErrorKind::kOutOfResources, where, separator, "out of memory");
  }
}

int64_t CheckedSize(const Shape& shape) {
  int64_t size = 1;
  for (const int64_t dim : shape) {
    DOPPIO_CHECK(dim >= 0, "the shape ", shape, " has a negative dimension");
    size = CheckedMultiply(size, dim);
  }
  return size;
}

void CopyElements(const Input& from, DType dtype, std::byte* to) {
  from.CopyTo(to);
  if (dtype != DType::kBool) return;
  for (std::byte& value : std::span(to, from.size())) value = std::min(value, std::byte{1});
}

void WidenBfloat16(const Input& from, std::byte* to) {
  ForSlices(from, 2, [&](std::string_view slice, size_t first) {
    for (size_t i = 0; i < slice.size() / 2; ++i) {
      const uint32_t bits = uint32_t{LoadNumber<uint16_t>(&slice[2 * i])} << 16;
      std::memcpy(to + sizeof bits * (first + i), &bits, sizeof bits);
    }
  });
}

std::string_view RowFormatName(RowFormat format) {
  return kRowFormatNames.at(static_cast<size_t>(format));
}

RowFormat ParseRowFormat(std::string_view name) {
  const auto found = std::ranges::find(kRowFormatNames, name);
  DOPPIO_CHECK(found != kRowFormatNames.end(), "expected one of the row formats ",
               Join(std::vector<std::string>(kRowFormatNames.begin() + 1, kRowFormatNames.end())),
               " but got ", Quoted(name));
  return static_cast<RowFormat>(found - kRowFormatNames.begin());
}

}  // namespace doppio::io
