#pragma once

#include "doppio/error.h"

namespace doppio {

// Throws the exception being handled again. An Error without a kind gets this one, and bad_alloc
// becomes OutOfResources. While a model loads there is no request, so with kInvalidModel an
// InvalidInput changes its kind too.
[[noreturn]] void RethrowAs(ErrorKind kind);

}  // namespace doppio

// As DOPPIO_CHECK, for a failure whose kind is known: DOPPIO_CHECK_AS(kUnsupported, !rotated, ...).
#define DOPPIO_CHECK_AS(kind, condition, ...)                   \
  do {                                                          \
    if (!(condition)) [[unlikely]]                              \
      ::doppio::FailAs(::doppio::ErrorKind::kind, __VA_ARGS__); \
  } while (false)
