#pragma once

#include "doppio/error.h"

namespace doppio {

// Throws the exception being handled again. An Error without a kind gets this one, and bad_alloc
// becomes OutOfResources. While a model loads there is no request, so with kInvalidModel an
// InvalidInput changes its kind too.
[[noreturn]] void RethrowAs(ErrorKind kind);

}  // namespace doppio
