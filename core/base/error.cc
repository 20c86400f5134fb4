#include "doppio/error.h"

#include <new>

#include "core/base/error_kind.h"

namespace doppio {

void ThrowError(std::initializer_list<Piece> pieces) { ThrowError(ErrorKind::kOther, pieces); }

void ThrowError(ErrorKind kind, std::initializer_list<Piece> pieces) {
  const std::string message = Concatenate(pieces);
  switch (kind) {
    case ErrorKind::kInvalidInput:
      throw InvalidInput(message);
    case ErrorKind::kInvalidModel:
      throw InvalidModel(message);
    case ErrorKind::kUnsupported:
      throw Unsupported(message);
    case ErrorKind::kOutOfResources:
      throw OutOfResources(message);
    case ErrorKind::kIo:
      throw IoError(message);
    case ErrorKind::kCancelled:
      throw Cancelled(message);
    case ErrorKind::kOther:
      break;
  }
  throw Error(message);
}

void RethrowAs(ErrorKind kind) {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    throw OutOfResources("out of memory");
  } catch (const Error& error) {
    const bool no_request = kind == ErrorKind::kInvalidModel;
    if (error.kind() == ErrorKind::kOther ||
        (no_request && error.kind() == ErrorKind::kInvalidInput)) {
      FailAs(kind, error.what());
    }
    throw;
  }
}

}  // namespace doppio
