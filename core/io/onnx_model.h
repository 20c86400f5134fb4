#pragma once

#include <string>

#include "core/io/input.h"
#include "doppio/model_file.h"

namespace doppio::io {

// Translates an ONNX model into a net of Doppio's operators, with its weights and its declared
// inputs. External data must lie in the folder of `path`, and is refused if `input` is not a file.
// interop/ defines this.
DOPPIO_API ModelFile ParseOnnxModel(const Input& input, const std::string& path);

}  // namespace doppio::io
