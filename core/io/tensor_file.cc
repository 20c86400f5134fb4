#include "doppio/tensor_file.h"

#include "core/io/file.h"
#include "core/io/safetensors.h"
#include "core/platform/platform.h"

namespace doppio {

BlobMap ReadBlobs(const std::string& path, const ReadOptions& options) {
  const platform::MappedFile file = platform::MapFile(path);
  const std::string_view content = io::AsText(file.bytes);
  return io::Within(path, [&] {
    if (!io::LooksLikeSafetensors(content)) io::RejectForeignFile(content);
    return io::ParseSafetensors(content, options, file.owner);
  });
}

TensorMap ReadTensors(const std::string& path, const ReadOptions& options) {
  TensorMap tensors;
  for (const auto& [name, blob] : ReadBlobs(path, options)) {
    DOPPIO_CHECK(blob.is_tensor(), path, ": ", Quoted(name), " is ", blob.Describe(),
                 ", not a tensor");
    tensors[name] = blob.tensor();
  }
  return tensors;
}

void WriteBlobs(const std::string& path, const BlobMap& blobs) {
  if (io::Extension(path) != ".npy") return WriteSafetensors(path, blobs);
  DOPPIO_CHECK(blobs.size() == 1, path, ": .npy holds one tensor, but there are ", blobs.size());
  WriteNpy(path, blobs.begin()->second.tensor());
}

}  // namespace doppio
