#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "doppio/detail/blob_map.h"
#include "doppio/detail/file_format.h"

// Files of tensors: safetensors, Caffe2's minidb, and NumPy's .npy. Errors name the file. Writers
// write a temporary file and then rename it, so that a failure leaves an older file intact.

namespace doppio {

struct ReadOptions {
  // Whether the tensors of a safetensors file refer to its mapped pages instead of copying them.
  // Their checksums are then not verified, and the file may be replaced only by renaming.
  bool map = false;
  // Selects blobs by name. Without it, all are read.
  std::function<bool(std::string_view name)> wanted{};
};

// How a minidb stores one tensor.
struct MinidbLayout {
  static constexpr int64_t kOneChunk = INT64_MAX;
  int64_t chunk_size = 1'000'000;  // In elements.
  bool bfloat16 = false;           // Rounds floats to 16 bits.
};

// Whether this is a safetensors file with a checksum on every tensor. Reading it verifies them.
DOPPIO_API bool HasChecksums(const std::string& path);

// Reads a safetensors file or a minidb, whichever its content is. bfloat16 becomes float.
// A blob of a type that Doppio lacks, such as U64, is an object that is an error to use.
DOPPIO_API BlobMap ReadBlobs(const std::string& path, const ReadOptions& options = {});
// The same for a file that must hold nothing but tensors.
DOPPIO_API TensorMap ReadTensors(const std::string& path, const ReadOptions& options = {});
DOPPIO_API Tensor ReadNpy(const std::string& path);
// As ReadBlobs, but also reads a file named *.npy, as one blob named "array".
DOPPIO_API BlobMap ReadAnyTensorFile(const std::string& path);

// From memory. The results do not refer to `content`.
DOPPIO_API BlobMap ParseSafetensors(std::string_view content);
DOPPIO_API BlobMap ParseMinidb(std::string_view content);
DOPPIO_API Tensor ParseNpy(std::string_view content);

// Each refuses, by name, a blob that its format cannot hold.
DOPPIO_API void WriteSafetensors(const std::string& path, const BlobMap& blobs);
DOPPIO_API void WriteNpy(const std::string& path, const Tensor& tensor);
DOPPIO_API void WriteMinidb(
    const std::string& path, const BlobMap& blobs,
    const std::function<MinidbLayout(const std::string& name)>& layout = {});
// Without a format, the extension decides. A name without one gets safetensors.
DOPPIO_API void WriteBlobs(const std::string& path, const BlobMap& blobs,
                           FileFormat format = FileFormat::kUnknown);

}  // namespace doppio
