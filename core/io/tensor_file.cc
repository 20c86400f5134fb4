#include "doppio/tensor_file.h"

#include "core/io/file.h"
#include "core/io/minidb.h"
#include "core/io/npy.h"
#include "core/io/safetensors.h"
#include "core/io/signatures.h"
#include "core/platform/platform.h"

namespace doppio {
namespace {

BlobMap ParseBlobs(const io::Input& file, const std::string& path, const ReadOptions& options) {
  const std::string_view content = file.text();
  return io::Within(path, [&] {
    if (io::LooksLikeSafetensors(content)) return io::ParseSafetensors(file, options);
    if (io::LooksLikeMinidb(content)) return io::ParseMinidb(file, options);
    io::RejectForeignFile(content);
    DOPPIO_CHECK(!io::LooksLikeNpy(content),
                 "a .npy file does not name its tensor; as an input, write --input=NAME=", path);
    Fail(
        "the file is neither a safetensors file nor a minidb; if it is an init net, pass it with "
        "--init_net");
  });
}

}  // namespace

bool IsTensorFile(const std::string& path) {
  return io::LooksLikeTensors(platform::MapFile(path).text());
}

BlobMap ReadBlobs(const std::string& path, const ReadOptions& options) {
  return ParseBlobs(platform::MapFile(path), path, options);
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

BlobMap ReadAnyTensorFile(const std::string& path) {
  const io::Input file = platform::MapFile(path);
  if (!io::LooksLikeNpy(file.text())) return ParseBlobs(file, path, {});
  return {{"array", io::Within(path, [&] { return io::ParseNpy(file); })}};
}

void WriteBlobs(const std::string& path, const BlobMap& blobs, FileFormat format) {
  if (format == FileFormat::kUnknown) format = FormatOfPath(path);
  if (format == FileFormat::kMinidb) return WriteMinidb(path, blobs);
  if (format != FileFormat::kNpy) return WriteSafetensors(path, blobs);
  DOPPIO_CHECK(blobs.size() == 1, path, ": .npy holds one tensor, but there are ", blobs.size());
  const auto& [name, blob] = *blobs.begin();
  io::Within(Quoted(name), [&path, &tensor = blob.tensor()] { WriteNpy(path, tensor); });
}

}  // namespace doppio
