#pragma once

#include "core/io/file.h"

namespace doppio::io {

Tensor ParseNpy(const Input& input);

}  // namespace doppio::io
