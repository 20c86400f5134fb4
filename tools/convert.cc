#include "doppio/tensor_file.h"
#include "tools/model_flags.h"

DEFINE_string(to, "",
              "The format to write: text, binary, safetensors, minidb or npy. By default the one "
              "that TO's extension stands for.");

namespace doppio::tools {
namespace {

BlobMap RunInitNet(const std::string& path) {
  Workspace workspace(WorkspaceOptionsFromFlags());
  workspace.RunNetOnce(ReadNet(path));
  BlobMap blobs;
  for (const std::string& name : workspace.Blobs()) {
    const Blob& blob = workspace.GetBlob(name);
    if (!blob.empty()) blobs[name] = blob;
  }
  return blobs;
}

int Convert(Operands operands) {
  const std::string &from = operands[0], &to = operands[1];
  const FileFormat format = FLAGS_to.empty() ? FormatOfPath(to) : ParseFileFormat(FLAGS_to);
  DOPPIO_CHECK(format != FileFormat::kUnknown, "the name ", Quoted(to),
               " does not tell its format; give one with --to");
  const bool from_tensors = IsTensorFile(from);
  if (format != FileFormat::kText && format != FileFormat::kBinary) {
    WriteBlobs(to, from_tensors ? ReadAnyTensorFile(from) : RunInitNet(from), format);
  } else if (from_tensors) {
    WriteNet(to, MakeInitNet(ReadAnyTensorFile(from)), format);
  } else {
    ConvertNet(from, to, format);
  }
  return 0;
}

const bool kRegistered = Register({
    .name = "convert",
    .operands = "FROM TO",
    .summary = "Converts nets between text and binary, and weights between formats.",
    .details = "Weights can be an init net (.pb, .pbtxt), .safetensors, .minidb or .npy. An init "
               "net is run to get them. What the new format cannot hold is refused.",
    .example = "doppio convert init_net.pb weights.safetensors",
    .flags = {"to", "threads", "seed", "allow_outside_root"},
    .run = Convert,
});

}  // namespace
}  // namespace doppio::tools
