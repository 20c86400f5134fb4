#pragma once

#include <map>
#include <string>

#include "doppio/detail/blob.h"

namespace doppio {

using BlobMap = std::map<std::string, Blob, std::less<>>;
using TensorMap = std::map<std::string, Tensor, std::less<>>;

}  // namespace doppio
