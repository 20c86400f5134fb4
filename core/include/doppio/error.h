#pragma once

#include <stdexcept>
#include <string>

#include "doppio/detail/export.h"
#include "doppio/detail/text.h"

namespace doppio {

// Whose fault a failure is. Each kind but kOther has a class below.
enum class ErrorKind {
  kOther,
  kInvalidInput,
  kInvalidModel,
  kUnsupported,
  kOutOfResources,
  kIo,
  kCancelled,
};

// Every failure that Doppio reports. The message says what was expected and what came; inside a
// net, the framework puts the file, line and operator in front of it.
class DOPPIO_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  virtual ErrorKind kind() const { return ErrorKind::kOther; }
};

// The request does not suit the model: an input is missing, or has the wrong type, shape or values.
class DOPPIO_API InvalidInput : public Error {
 public:
  explicit InvalidInput(const std::string& message) : InvalidInput(message, message) {}
  InvalidInput(const std::string& message, const std::string& client_message)
      : Error(message), client_message_(client_message) {}
  ErrorKind kind() const override { return ErrorKind::kInvalidInput; }

  // The cause alone, without the server's paths.
  const char* client_message() const { return client_message_.what(); }

 private:
  std::runtime_error client_message_;  // Unlike a string, it is copied without throwing.
};

// A net or its weights are malformed, incomplete or do not fit each other.
class DOPPIO_API InvalidModel : public Error {
 public:
  using Error::Error;
  ErrorKind kind() const override { return ErrorKind::kInvalidModel; }
};

// The model may be valid, but needs an operator, argument or format that this build lacks.
class DOPPIO_API Unsupported : public Error {
 public:
  using Error::Error;
  ErrorKind kind() const override { return ErrorKind::kUnsupported; }
};

// Memory ran out, or a limit on memory or on queued requests was reached. A retry may succeed.
class DOPPIO_API OutOfResources : public Error {
 public:
  using Error::Error;
  ErrorKind kind() const override { return ErrorKind::kOutOfResources; }
};

// A file could not be opened, read or written.
class DOPPIO_API IoError : public Error {
 public:
  using Error::Error;
  ErrorKind kind() const override { return ErrorKind::kIo; }
};

// A run ended early because its deadline passed or its stop token fired.
class DOPPIO_API Cancelled : public Error {
 public:
  using Error::Error;
  ErrorKind kind() const override { return ErrorKind::kCancelled; }
};

[[noreturn]] DOPPIO_API void ThrowError(std::initializer_list<Piece> pieces);
[[noreturn]] DOPPIO_API void ThrowError(ErrorKind kind, std::initializer_list<Piece> pieces);

// Throws an Error whose message is Text(parts...).
template <class... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  ThrowError({Piece(parts)...});
}

// Like Fail, with the class of that kind.
template <class... Parts>
[[noreturn]] void FailAs(ErrorKind kind, const Parts&... parts) {
  ThrowError(kind, {Piece(parts)...});
}

}  // namespace doppio

// Fails with the message unless the condition holds. The message is evaluated only on failure.
#define DOPPIO_CHECK(condition, ...) \
  do {                               \
    if (!(condition)) [[unlikely]]   \
      ::doppio::Fail(__VA_ARGS__);   \
  } while (false)
