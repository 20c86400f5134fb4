#include "doppio/error.h"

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

}  // namespace doppio
