#pragma once

#include <string>
#include <utility>

#include "doppio/detail/blob_map.h"
#include "doppio/signature.h"

namespace doppio::tools {

// A random tensor and its name, from one item of --input_shapes: NAME=[TYPE:]2x3[:LOW..HIGH].
std::pair<std::string, Tensor> RandomInput(const std::string& item, uint64_t seed);

// A random tensor for each of the signature's inputs: a batch of one, with ids that the tables
// have. Throws for an input whose shape the signature leaves open.
TensorMap RandomInputs(const Signature& signature, uint64_t seed);

}  // namespace doppio::tools
