#pragma once

#include <map>
#include <string>

#include "core/io/input.h"
#include "doppio/net_spec.h"
#include "doppio/tensor_file.h"

// The readers on an open file, for `doppio convert`, which must read a pipe only once. Errors name
// `source`.

namespace doppio {
struct ModelFile;
}

namespace doppio::io {

// The entries of a safetensors file's `__metadata__` that are not Doppio's own.
using Metadata = std::map<std::string, std::string>;

DOPPIO_API ModelFile ParseModel(const Input& input, const std::string& path);
// Whether the blobs of a minidb are those of an exported predictor, and the parts of such a one.
bool IsExportedPredictor(const BlobMap& blobs);
ModelFile SplitExportedPredictor(BlobMap blobs, const std::string& path);
DOPPIO_API NetSpec ParseNet(const Input& input, const std::string& source);
DOPPIO_API void ConvertNet(const Input& input, const std::string& source, const std::string& to,
                           FileFormat format);

DOPPIO_API BlobMap ParseAnyTensorFile(const Input& input, const std::string& source,
                                      Metadata* metadata = nullptr);
DOPPIO_API void WriteSafetensors(const std::string& path, const BlobMap& blobs,
                                 const Metadata& metadata);

}  // namespace doppio::io
