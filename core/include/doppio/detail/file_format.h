#pragma once

#include <cstdint>
#include <string_view>

#include "doppio/detail/export.h"

namespace doppio {

enum class FileFormat : uint8_t { kUnknown, kText, kBinary, kSafetensors, kMinidb, kNpy };

// The format that a file's extension stands for. Only writers care: readers go by the content.
DOPPIO_API FileFormat FormatOfPath(std::string_view path);

// The same for a file of tensors. A name without an extension, such as /dev/stdout or weights.3,
// gives kSafetensors. Throws for an extension that stands for anything else.
DOPPIO_API FileFormat TensorFormatOfPath(std::string_view path);

// From "text", "binary", "safetensors", "minidb" or "npy", in either case. Throws for any other.
DOPPIO_API FileFormat ParseFileFormat(std::string_view name);

}  // namespace doppio
