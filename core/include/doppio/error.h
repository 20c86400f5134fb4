#pragma once

#include <stdexcept>

#include "doppio/detail/export.h"
#include "doppio/detail/text.h"

namespace doppio {

// Every failure that Doppio reports. The message says what was expected and what came; inside a
// net, the framework puts the file, line and operator in front of it.
class DOPPIO_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A run ended early because its deadline passed or its stop token fired.
class DOPPIO_API Cancelled : public Error {
 public:
  using Error::Error;
};

[[noreturn]] DOPPIO_API void ThrowError(std::initializer_list<Piece> pieces);

// Throws an Error whose message is Text(parts...).
template <class... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  ThrowError({Piece(parts)...});
}

}  // namespace doppio

// Fails with the message unless the condition holds. The message is evaluated only on failure.
#define DOPPIO_CHECK(condition, ...) \
  do {                               \
    if (!(condition)) [[unlikely]]   \
      ::doppio::Fail(__VA_ARGS__);   \
  } while (false)
