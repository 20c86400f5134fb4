#pragma once

#include <string>
#include <utility>

#include "doppio/tensor.h"

namespace doppio::tools {

// A random tensor and its name, from one item of --input_shapes: NAME=[TYPE:]2x3[:LOW..HIGH].
std::pair<std::string, Tensor> RandomInput(const std::string& item, uint64_t seed);

}  // namespace doppio::tools
