#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "doppio/detail/export.h"

// What a file is, by its first bytes.

namespace doppio::io {

// These functions need no more than this many bytes.
inline constexpr size_t kSignatureBytes = 4096;

// Throws if `content` is empty, or is plainly one of the files that people pass by mistake.
void RejectForeignFile(std::string_view content);

// At most one of these three holds.
bool LooksLikeNpy(std::string_view content);
bool LooksLikeSafetensors(std::string_view content);
bool LooksLikeMinidb(std::string_view content);
DOPPIO_API bool LooksLikeTensors(std::string_view content);  // Any of them.
bool LooksLikeOnnx(std::string_view content);                // Never with one of those.

// Throws for a checkpoint or a program that PyTorch saved, with the Python that exports it to ONNX.
void RejectPyTorchModel(std::string_view content, const std::string& path);

}  // namespace doppio::io
