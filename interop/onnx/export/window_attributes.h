#pragma once

#include "interop/onnx/export/translation.h"

namespace doppio::onnx_export {

// ONNX's attributes for the window of a convolution or a pool, valid for inputs of every size.
// Throws if there are none. Without a `spatial_rank`, it takes what the arguments suggest.
Attributes WindowAttributes(const Node& node, std::optional<int> spatial_rank);

}  // namespace doppio::onnx_export
