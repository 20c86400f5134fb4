#include <algorithm>
#include <cmath>

#include "cli/model_flags.h"
#include "cli/ranks.h"
#include "cli/text_tensors.h"
#include "core/io/element.h"
#include "core/platform/platform.h"
#include "doppio/tensor_file.h"

namespace doppio::tools {
namespace {

constexpr size_t kShownValues = 16;

template <class T>
std::string Statistics(std::span<const T> values) {
  double least = INFINITY, most = -least, sum = 0;
  size_t nans = 0;
  for (const T value : values) {
    const auto number = static_cast<double>(io::Widen(value));
    if (std::isnan(number)) {
      ++nans;
      continue;
    }
    least = std::min(least, number);
    most = std::max(most, number);
    sum += number;
  }
  if (nans == values.size()) return "  all NaN\n";
  return Text("  min ", least, ", max ", most, ", mean ",
              sum / static_cast<double>(values.size() - nans),
              nans > 0 ? Text(", ", nans, " NaN") : "", '\n');
}

std::string Summary(const std::string& name, const Blob& blob) {
  std::string text = Text(name, ": ", blob.Describe(), '\n');
  const Tensor& tensor = blob.tensor();
  if (blob.Holds<std::string>()) return Text(text, "  ", Quoted(blob.Get<std::string>()), '\n');
  const auto size = static_cast<size_t>(tensor.size());
  if (size == 0) return text;
  std::vector<std::string> shown(std::min(size, kShownValues));
  for (size_t i = 0; i < shown.size(); ++i) shown[i] = io::ElementText(tensor, i);
  text += Text("  ", Join(shown), size > shown.size() ? ", ...\n" : "\n");
  if (size > shown.size() && tensor.dtype() != DType::kString) {
    DispatchNumeric(tensor.dtype(), [&]<class T>(T) { text += Statistics(tensor.values<T>()); });
  }
  return text;
}

BlobMap Outputs(ModelFile file) {
  if (file.plan) return RunPlanFromFlags(std::move(file));
  Job job = JobFromFlags(std::move(file));
  const Predictor predictor(std::move(job.model), job.options);
  Workspace workspace = FedWorkspace(predictor, job.inputs);
  predictor.Run(workspace);
  BlobMap outputs;
  for (const std::string& name : predictor.outputs()) {
    const Blob& blob = workspace.GetBlob(name);
    // Other objects, such as scopes, are of no interest unless they are asked for.
    if (blob.is_tensor() || blob.Holds<std::string>() || IsSet("fetch")) outputs[name] = blob;
  }
  return outputs;
}

int Run(Operands operands) {
  platform::GrowHeapInHugePages();  // Not in `bench`, which shows what a host would get.
  JoinRanks();
  const std::string path = ForRank(FLAGS_output);
  const FileFormat format = IsTextPath(path) ? FileFormat::kText : TensorFormatOfPath(path);
  const BlobMap outputs = Outputs(ReadModelFile(ForRank(operands[0])));
  if (FLAGS_output.empty()) {
    const std::string rank = RankCount() > 1 ? Text(" on rank ", Rank()) : "";
    std::string text;  // In one piece, so that other ranks' lines do not come between.
    for (const auto& [name, blob] : outputs) text += Summary(name + rank, blob);
    Print(text);
  } else if (RankWrites(FLAGS_output)) {
    format == FileFormat::kText ? WriteLines(path, outputs) : WriteBlobs(path, outputs, format);
  }
  return 0;
}

const bool kRegistered = Register({
    .name = "run",
    .operands = "NET",
    .summary = "Runs a net or a plan, and prints or saves its outputs.",
    .details =
        "NET is a text or binary net or plan, or a predictor exported to a minidb. The output is a "
        ".safetensors, .npy or .minidb file, or for strings a .txt file. Without --output, a "
        "summary is printed. Under mpirun every rank runs the net, and {rank} "
        "in a file's name stands for its number.",
    .example = "doppio run predict_net.pb --init_net=init_net.pb --input=data=image.npy",
    .flags = ModelAndBackendFlags({"output"}),
    .run = Run,
});

}  // namespace
}  // namespace doppio::tools
