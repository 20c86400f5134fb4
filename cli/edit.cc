#include <map>
#include <string>
#include <utility>
#include <vector>

#include "cli/model_flags.h"
#include "core/platform/platform.h"
#include "doppio/tensor_file.h"
#include "passes/edit_model.h"

DEFINE_string(from, "", "The blobs at which the new net begins. They become its inputs.");
DEFINE_string(rename, "",
              "New names for blobs, each as OLD=NEW. The other flags take the old names.");

namespace doppio::tools {
namespace {

std::map<std::string, std::string> RenamesFromFlag() {
  std::map<std::string, std::string> renames;
  for (const std::string& item : SplitList(FLAGS_rename)) {
    const std::vector<std::string> names = SplitList(item, '=');
    DOPPIO_CHECK(names.size() == 2, "expected --rename=OLD=NEW but got ", Quoted(item));
    DOPPIO_CHECK(renames.emplace(names[0], names[1]).second, "--rename gives ", Quoted(names[0]),
                 " twice");
  }
  return renames;
}

bool IsNetFormat(FileFormat format) {
  return format == FileFormat::kText || format == FileFormat::kBinary;
}

void WriteWeights(const std::string& path, const BlobMap& weights) {
  const FileFormat format = FormatOfPath(path);
  IsNetFormat(format) ? WriteNet(path, MakeInitNet(weights), format) : WriteBlobs(path, weights);
}

int Edit(Operands operands) {
  const FileFormat format = FormatOfPath(operands[1]);
  DOPPIO_CHECK(IsNetFormat(format), "expected a name that ends in .pbtxt or .pb but got ",
               Quoted(operands[1]));
  const std::map<std::string, std::string> renames = RenamesFromFlag();
  Job job = JobFromFlags(operands[0]);
  const Model model =
      EditModel(std::move(job.model), {SplitList(FLAGS_from), job.options.outputs, renames});
  DOPPIO_CHECK(operands.size() == 3 || model.weights.empty(),
               "the new net has weights; name a file for them after ", operands[1]);
  platform::WriteAllOrNone([&] {
    if (operands.size() == 3) WriteWeights(operands[2], model.weights);
    WriteNet(operands[1], model.net, format);
  });
  std::vector<std::string> inputs = model.net.external_inputs;
  std::erase_if(inputs, [&](const std::string& name) { return model.weights.contains(name); });
  Print(Text("Inputs: ", Join(inputs), "\nOutputs: ", Join(model.net.external_outputs),
             "\nOperators: ", model.net.ops.size(), "\nWeights: ", model.weights.size(), '\n'));
  return 0;
}

const bool kRegistered = Register({
    .name = "edit",
    .operands = "NET NEW_NET [NEW_WEIGHTS]",
    .summary = "Cuts a net between blobs, and renames blobs.",
    .details = "The new net goes from --from to --fetch, and keeps only the operators and weights "
               "that it needs. NEW_WEIGHTS is a .safetensors or .minidb file, or an init net.",
    .example = "doppio edit predict_net.pb features.pb features.safetensors --init_net=init_net.pb "
               "--fetch=pool5 --rename=pool5=features",
    .flags = {"from...", "fetch...", "rename...", "init_net", "weights...", "partial_weights",
              "expected_inputs...", "seed", "allow_outside_root"},
    .run = Edit,
});

}  // namespace
}  // namespace doppio::tools
