#pragma once

#include <cstdint>
#include <string_view>

#include "core/io/file.h"
#include "doppio/tensor_file.h"

// A minidb is a run of records: the 32-bit lengths of a key and a value, the key, and the value,
// which is a BlobProto.

namespace doppio::io {

inline constexpr uint32_t kMaxKeyBytes = 65535;
// In a tensor's key, between its name and the number of the chunk.
inline constexpr std::string_view kChunkMark = "#%";

// Values of BlobProto.type.
inline constexpr std::string_view kTensorBlob = "Tensor";
inline constexpr std::string_view kQuantizedBlob = "Int8TensorCPU";
inline constexpr std::string_view kStringBlob = "std::string";

BlobMap ParseMinidb(const Input& input, const ReadOptions& options);

}  // namespace doppio::io
