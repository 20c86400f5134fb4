#include <exception>
#include <new>

#include "interop/c/handles.h"

namespace doppio::c {
namespace {

// For when there is no memory for an error. Its message is short enough not to allocate.
doppio_error* NoMemory() {
  static doppio_error error{DOPPIO_OUT_OF_RESOURCES, "out of memory"};
  return &error;
}

doppio_code CodeOf(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalidInput:
      return DOPPIO_INVALID_INPUT;
    case ErrorKind::kInvalidModel:
      return DOPPIO_INVALID_MODEL;
    case ErrorKind::kUnsupported:
      return DOPPIO_UNSUPPORTED;
    case ErrorKind::kOutOfResources:
      return DOPPIO_OUT_OF_RESOURCES;
    case ErrorKind::kIo:
      return DOPPIO_IO;
    case ErrorKind::kCancelled:
      return DOPPIO_CANCELLED;
    case ErrorKind::kOther:
      break;
  }
  return DOPPIO_OTHER;
}

doppio_error Describe() {
  try {
    throw;
  } catch (const InvalidInput& error) {
    return {DOPPIO_INVALID_INPUT, error.what(), error.client_message()};
  } catch (const Error& error) {
    return {CodeOf(error.kind()), error.what()};
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    return {DOPPIO_OTHER, error.what()};
  } catch (...) {
    return {DOPPIO_OTHER, "an operator threw something that is no std::exception"};
  }
}

}  // namespace

doppio_error* CurrentError() noexcept {
  try {
    return new doppio_error(Describe());
  } catch (...) {
    return NoMemory();
  }
}

}  // namespace doppio::c

const char* doppio_version() { return DOPPIO_VERSION; }

doppio_code doppio_error_code(const doppio_error* error) {
  return error != nullptr ? error->code : DOPPIO_OK;
}

const char* doppio_error_message(const doppio_error* error) {
  return error != nullptr ? error->message.c_str() : "";
}

const char* doppio_error_client_message(const doppio_error* error) {
  return error != nullptr ? error->client_message.c_str() : "";
}

void doppio_error_free(doppio_error* error) {
  if (error != doppio::c::NoMemory()) delete error;
}
