#include <algorithm>
#include <optional>

#include "cli/model_flags.h"
#include "cli/report.h"
#include "cli/timing.h"
#include "core/platform/platform.h"
#include "doppio/model_file.h"
#include "doppio/quantizer.h"
#include "doppio/tensor_file.h"

DEFINE_string(samples, "",
              "Safetensors files to calibrate on, each with the inputs of one request.");
DEFINE_string(validation, "",
              "Files like the samples, on which the outputs' errors are measured. By default the "
              "samples themselves.");
DEFINE_string(skip, "", "Operators that stay in float, each by its name or its first output's.");
DEFINE_int32(embedding_bits, 8, "The bits for each value of an embedding table: 8, 4 or 2.");

namespace doppio::tools {
namespace {

// Each model is timed for about this many runs, but no longer than this.
constexpr double kRunsToTime = 100, kMostSecondsToTime = 0.3;
constexpr size_t kLayersShown = 5;

struct Figures {
  double float_us, quantized_us;
  std::vector<Deviation> outputs;
};

std::vector<TensorMap> ReadSamples(const std::string& list) {
  std::vector<TensorMap> samples;
  for (const std::string& path : SplitList(list)) samples.push_back(ReadTensors(path));
  return samples;
}

double MedianMicroseconds(const Predictor& predictor, const TensorMap& inputs) {
  Workspace workspace = FedWorkspace(predictor, inputs);
  const auto run = [&] { predictor.Run(workspace); };
  const double estimate = Measure(0, run).median_us / 1e6;
  return Measure(std::min(kRunsToTime * estimate, kMostSecondsToTime), run).median_us;
}

Json JsonDeviation(const Deviation& d) {
  return {{"name", d.name},
          {"cosine", Rounded(d.cosine, 8)},
          {"relative_error", Rounded(d.relative, 8)},
          {"largest_error", Rounded(d.largest, 12)}};
}

void PrintJsonReport(const QuantizedModel& result, const Figures& figures) {
  PrintJson({{"bytes_before", result.bytes_before},
             {"bytes_after", result.bytes_after},
             {"median_us_before", Rounded(figures.float_us, 4)},
             {"median_us_after", Rounded(figures.quantized_us, 4)},
             {"outputs", JsonList(figures.outputs, JsonDeviation)},
             {"layers", JsonList(result.layers, JsonDeviation)}});
}

void PrintDeviations(std::string_view title, std::span<const Deviation> deviations) {
  Print(Text("\n", title, "\n"));
  for (const Deviation& d : deviations) {
    Print(Text("  ", Padded(d.name, 32), "cosine ", Rounded(d.cosine, 6), ", relative error ",
               Rounded(d.relative, 4), ", largest error ", Rounded(d.largest, 6), "\n"));
  }
}

void PrintReport(const QuantizedModel& result, const Figures& figures) {
  const double shrinkage = static_cast<double>(std::max<int64_t>(result.bytes_before, 1)) /
                           static_cast<double>(std::max<int64_t>(result.bytes_after, 1));
  Print(Text("layers   ", result.layers.size(), " quantized\n"));
  Print(Text("weights  ", result.bytes_before, " -> ", result.bytes_after, " bytes, ",
             Rounded(shrinkage, 2), "x smaller\n"));
  Print(Text("time     ", Rounded(figures.float_us, 2), " -> ", Rounded(figures.quantized_us, 2),
             " us, ", Rounded(figures.float_us / figures.quantized_us, 2), "x as fast\n"));
  PrintDeviations(FLAGS_validation.empty() ? "Outputs, on the samples (see --validation):"
                                           : "Outputs, on the validation inputs:",
                  figures.outputs);
  if (result.layers.empty()) return;
  PrintDeviations("The layers that lose most on their own (see --skip):",
                  std::span(result.layers).first(std::min(kLayersShown, result.layers.size())));
}

int Quantize(Operands operands) {
  const std::vector<TensorMap> samples = ReadSamples(FLAGS_samples);
  const std::vector<TensorMap> validation = ReadSamples(FLAGS_validation);
  DOPPIO_CHECK(!samples.empty(), "give at least one file of inputs with --samples");
  const FileFormat net_format = FormatOfPath(operands[1]);
  DOPPIO_CHECK(net_format == FileFormat::kText || net_format == FileFormat::kBinary,
               "expected a name that ends in .pbtxt or .pb but got ", Quoted(operands[1]));
  const FileFormat weights_format = TensorFormatOfPath(operands[2]);
  ModelFile file = ReadModelFile(operands[0]);
  for (const auto& [name, tensor] : samples.front()) file.inputs.push_back(name);
  const Job job = JobFromFlags(std::move(file));

  std::optional<Progress> progress;
  const QuantizedModel result = QuantizeModel(job.model, samples,
                                              {.embedding_bits = FLAGS_embedding_bits,
                                               .skip = SplitList(FLAGS_skip),
                                               .outputs = job.options.outputs,
                                               .workspace = job.options.workspace,
                                               .progress = [&](size_t /*done*/, size_t total) {
                                                 if (!progress)
                                                   progress.emplace("quantizing", total);
                                                 progress->Advance();
                                               }});
  progress.reset();

  const Predictor before(job.model, job.options), after(result.model, job.options);
  const Figures figures{MedianMicroseconds(before, samples.front()),
                        MedianMicroseconds(after, samples.front()),
                        CompareOutputs(before, after, validation.empty() ? samples : validation)};
  platform::WriteAllOrNone([&] {
    WriteBlobs(operands[2], result.model.weights, weights_format);
    WriteNet(operands[1], result.model.net, net_format);
  });
  (FLAGS_json ? PrintJsonReport : PrintReport)(result, figures);
  return 0;
}

const bool kRegistered = Register({
    .name = "quantize",
    .operands = "NET NEW_NET NEW_WEIGHTS",
    .summary = "Turns a float model into an 8-bit one, and reports what that gains and loses.",
    .details = "Conv and FC become Int8 operators with per-channel weights, and embedding tables "
               "become fused rows. The new weights are a safetensors file.",
    .example = "doppio quantize net.pb int8.pbtxt int8.safetensors --init_net=init.pb "
               "--samples=a.safetensors,b.safetensors",
    .flags = {"init_net", "weights...", "partial_weights", "samples...", "validation...", "skip...",
              "embedding_bits", "fetch...", "threads", "seed", "json"},
    .run = Quantize,
});

}  // namespace
}  // namespace doppio::tools
