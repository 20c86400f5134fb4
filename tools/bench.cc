#include <cmath>

#include "tools/model_flags.h"
#include "tools/timing.h"

DEFINE_double(seconds, 1, "How long to measure.");

namespace doppio::tools {
namespace {

// To a tenth of a nanosecond.
std::string Rounded(double microseconds) { return Text(std::round(microseconds * 1e4) / 1e4); }

int Bench(Operands operands) {
  DOPPIO_CHECK(FLAGS_seconds >= 0 && std::isfinite(FLAGS_seconds),
               "--seconds must be finite and not negative, but is ", FLAGS_seconds);
  Job job = JobFromFlags(operands[0]);
  const Predictor predictor(std::move(job.model), job.options);
  Workspace workspace = FedWorkspace(predictor, job.inputs);
  const RunOptions options;
  const Timing timing = Measure(FLAGS_seconds, [&] { predictor.Run(workspace, options); });

  const std::shared_ptr<ThreadPool>& pool = job.options.workspace.pool;
  const int threads = (pool ? pool : ThreadPool::Default())->threads();
  if (FLAGS_json) {
    Print(Text("{\"median_us\": ", Rounded(timing.median_us),
               ", \"p99_us\": ", Rounded(timing.p99_us), ", \"min_us\": ", Rounded(timing.min_us),
               ", \"mean_us\": ", Rounded(timing.mean_us), ", \"runs\": ", timing.runs,
               ", \"threads\": ", threads, "}\n"));
  } else {
    Print(Text("median ", Rounded(timing.median_us), " us, p99 ", Rounded(timing.p99_us),
               " us, min ", Rounded(timing.min_us), " us (", timing.runs, " runs, ", threads,
               threads == 1 ? " thread)\n" : " threads)\n"));
  }
  return 0;
}

const bool kRegistered = Register({
    .name = "bench",
    .operands = "NET",
    .summary = "Times a net.",
    .details = "The inputs are fed once, and every run recomputes all that depends on them.",
    .example = "doppio bench net.pbtxt --input=input.safetensors --threads=1 --json",
    .flags = ModelFlags({"seconds", "json"}),
    .run = Bench,
});

}  // namespace
}  // namespace doppio::tools
