#pragma once

#include "doppio/schema.h"

namespace doppio {

// Caffe2 ignores the arguments that an operator does not know, and published nets rely on that.
// This throws for those that were surely meant to change the result: a misspelling, another
// framework's name for an argument, or an option of an engine that Doppio lacks. `op` is the
// operator's struct, with the declared arguments read.
void CheckUnknownArgument(const Schema& schema, const OpSpec& spec, const Argument& arg,
                          const void* op);

}  // namespace doppio
