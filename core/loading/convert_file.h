#pragma once

#include <string>
#include <vector>

#include "doppio/detail/file_format.h"
#include "doppio/workspace.h"

namespace doppio {

// Writes a net, a plan or weights in another format. An init net is run, with `options`, to get its
// weights. An ONNX model becomes a net with its weights beside it, or only weights, and
// `weights_path` then gets the name of the file beside. Returns the keys of the metadata that the
// new format has no place for.
DOPPIO_API std::vector<std::string> ConvertFile(const std::string& from, const std::string& to,
                                                FileFormat format, const WorkspaceOptions& options,
                                                std::string* weights_path = nullptr);

// Throws if both are one file: a conversion that loses part of a file must not replace it.
DOPPIO_API void CheckNotInPlace(const std::string& from, const std::string& to);

}  // namespace doppio
