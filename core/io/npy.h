#pragma once

#include "core/io/file.h"

namespace doppio::io {

Tensor ParseNpy(Input content);

}  // namespace doppio::io
