#pragma once

#include <cstdint>
#include <string_view>

#include "core/io/file.h"
#include "doppio/tensor_file.h"

// A minidb is a sequence of records: the 32-bit lengths of a key and a value, the key, and the
// value, which is a BlobProto.

namespace doppio::io {

inline constexpr uint32_t kMaxKeyBytes = 65535;
// In a tensor's key, between its name and the number of the chunk.
inline constexpr std::string_view kChunkMark = "#%";

// Values of BlobProto.type.
inline constexpr std::string_view kTensorBlob = "Tensor";
inline constexpr std::string_view kQuantizedBlob = "Int8TensorCPU";
inline constexpr std::string_view kStringBlob = "std::string";
inline constexpr std::string_view kIndexBlob = "std::unique_ptr<caffe2::IndexBase>";

// Fields that Doppio adds to a BlobProto, and Caffe2 ignores.
inline constexpr int kBlobsAfterField = 1001;  // How many blobs follow this one, unless none do.
inline constexpr int kRowFormatField = 1002;   // The format of fused rows, by name.

BlobMap ParseMinidb(const Input& input, const ReadOptions& options);

}  // namespace doppio::io
