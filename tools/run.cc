#include <algorithm>
#include <cmath>

#include "doppio/tensor_file.h"
#include "tools/model_flags.h"

namespace doppio::tools {
namespace {

constexpr size_t kShownValues = 16;

float Widen(Half value) { return ToFloat(value); }
template <class T>
T Widen(T value) {
  return value;
}

template <class T>
std::string Statistics(std::span<const T> values) {
  double least = INFINITY, most = -least, sum = 0;
  size_t nans = 0;
  for (const T value : values) {
    const auto number = static_cast<double>(Widen(value));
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
  const auto size = static_cast<size_t>(tensor.size());
  if (size == 0) return text;
  std::vector<std::string> shown(std::min(size, kShownValues));
  std::string statistics;
  if (tensor.dtype() == DType::kString) {
    for (size_t i = 0; i < shown.size(); ++i) shown[i] = Quoted(tensor.values<std::string>()[i]);
  } else {
    DispatchNumeric(tensor.dtype(), [&]<class T>(T) {
      for (size_t i = 0; i < shown.size(); ++i) shown[i] = Text(Widen(tensor.values<T>()[i]));
      if (size > shown.size()) statistics = Statistics(tensor.values<T>());
    });
  }
  return Text(text, "  ", Join(shown), size > shown.size() ? ", ...\n" : "\n", statistics);
}

int Run(Operands operands) {
  Job job = JobFromFlags(operands[0]);
  const Predictor predictor(std::move(job.model), job.options);
  const TensorMap results = predictor.Run(job.inputs);
  const BlobMap outputs(results.begin(), results.end());
  if (FLAGS_output.empty()) {
    for (const auto& [name, blob] : outputs) Print(Summary(name, blob));
  } else {
    WriteBlobs(FLAGS_output, outputs);
  }
  return 0;
}

const bool kRegistered = Register({
    .name = "run",
    .operands = "NET",
    .summary = "Runs a net, and prints or saves its outputs.",
    .details =
        "NET is a text or binary net. The output is a safetensors file, unless its name ends "
        "in .npy. Without --output, a summary is printed.",
    .example = "doppio run predict_net.pb --init_net=init_net.pb --input=data=image.npy",
    .flags = ModelFlags({"output"}),
    .run = Run,
});

}  // namespace
}  // namespace doppio::tools
