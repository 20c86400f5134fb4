#include "core/io/file.h"

#include <algorithm>
#include <new>

namespace doppio::io {

void RethrowWithin(std::string_view where) {
  const std::string_view separator = where.empty() ? "" : ": ";
  try {
    throw;
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    Fail(where, separator, error.what());
  } catch (const std::bad_alloc&) {
    Fail(where, separator, "out of memory");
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

void CopyElements(const Input& input, std::string_view from, DType dtype, std::byte* to) {
  Consume(input, from, SizeOf(dtype), [&](std::string_view slice, size_t before) {
    if (dtype == DType::kBool) {
      std::ranges::transform(slice, to + before,
                             [](char c) { return static_cast<std::byte>(c != 0); });
    } else {
      std::memcpy(to + before * SizeOf(dtype), slice.data(), slice.size());
    }
  });
}

void WidenBfloat16(const Input& input, std::string_view from, std::byte* to) {
  Consume(input, from, 2, [&](std::string_view slice, size_t before) {
    for (size_t i = 0; i < slice.size() / 2; ++i) {
      const uint32_t bits = uint32_t{LoadNumber<uint16_t>(&slice[2 * i])} << 16;
      std::memcpy(to + sizeof bits * (before + i), &bits, sizeof bits);
    }
  });
}

}  // namespace doppio::io
