#include <cmath>

#include "cli/input_shapes.h"
#include "cli/model_flags.h"
#include "cli/ranks.h"
#include "cli/report.h"
#include "cli/timing.h"
#include "core/inspect/profile_report.h"
#include "core/platform/platform.h"
#include "doppio/limits.h"

DEFINE_double(seconds, 1, "How long to measure.");
DEFINE_bool(profile, false,
            "Then measure as long again, and give the time per operator and per type. Operators "
            "that run as one are joined by +, and steps that a rewrite added are in brackets.");
DEFINE_string(trace, "", "Write a timeline of a few runs to this file, for Perfetto.");

namespace doppio::tools {
namespace {

int Bench(Operands operands) {
  DOPPIO_CHECK(FLAGS_seconds >= 0 && std::isfinite(FLAGS_seconds),
               "--seconds must be finite and not negative, but is ", FLAGS_seconds);
  JoinRanks();
  Job job = JobFromFlags(operands[0]);
  const Predictor predictor(std::move(job.model), job.options);
  // Made-up inputs beside given ones would not match their batch, and could hide a missing weight.
  if (job.inputs.empty()) {
    job.inputs = RandomInputs(predictor.signature(), 0);
    for (const auto& [name, tensor] : job.inputs) {
      if (Rank() == 0 && !FLAGS_json)
        Print(Text("random input ", Quoted(name), ' ', tensor.type(), '\n'));
    }
  }
  Workspace workspace = FedWorkspace(predictor, job.inputs);
  const RunOptions options;
  const Timing timing = Measure(FLAGS_seconds, [&] { predictor.Run(workspace, options); });

  std::string tables;
  Json profile = Json::object();
  if (FLAGS_profile) {
    Profiler profiler;
    const RunOptions observed{.observer = &profiler};
    int64_t runs = 0;
    Measure(FLAGS_seconds, [&] {
      predictor.Run(workspace, observed);
      ++runs;
    });
    profile = ProfileJson(profiler, runs);
    tables = ProfileTables(profiler, runs);
  }
  if (!FLAGS_trace.empty()) {
    constexpr int kRuns = 5;
    Profiler profiler(kRuns * predictor.net().step_count());
    for (int run = 0; run < kRuns; ++run) predictor.Run(workspace, {.observer = &profiler});
    if (RankWrites(FLAGS_trace)) platform::WriteText(ForRank(FLAGS_trace), profiler.Trace());
  }
  if (Rank() != 0) return 0;

  const std::shared_ptr<ThreadPool>& pool = job.options.workspace.pool;
  const int threads = (pool ? pool : ThreadPool::Default())->threads();
  if (FLAGS_json) {
    Json json = {{"median_us", Rounded(timing.median_us, 4)},
                 {"p99_us", Rounded(timing.p99_us, 4)},
                 {"min_us", Rounded(timing.min_us, 4)},
                 {"mean_us", Rounded(timing.mean_us, 4)},
                 {"runs", timing.runs},
                 {"threads", threads},
                 {"tensor_bytes", MemoryInUse()}};
    json.update(profile);
    PrintJson(json);
  } else {
    Print(Text("median ", Rounded(timing.median_us, 4), " us, p99 ", Rounded(timing.p99_us, 4),
               " us, min ", Rounded(timing.min_us, 4), " us (", timing.runs, " runs, ", threads,
               threads == 1 ? " thread)\n" : " threads)\n", tables));
  }
  return 0;
}

const bool kRegistered = Register({
    .name = "bench",
    .operands = "NET",
    .summary = "Times a net.",
    .details =
        "The inputs are fed once, and every run recomputes all that depends on them. Without any, "
        "they are random, for a batch of one, as far as the model tells their shapes.",
    .example = "doppio bench net.pbtxt --input=input.safetensors --threads=1 --json",
    .flags = ModelAndBackendFlags({"seconds", "profile", "trace", "json"}),
    .run = Bench,
});

}  // namespace
}  // namespace doppio::tools
