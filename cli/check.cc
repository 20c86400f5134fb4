#include <utility>

#include "cli/inspection.h"
#include "cli/ranks.h"
#include "cli/report.h"
#include "core/inspect/check_report.h"
#include "core/io/paths.h"
#include "doppio/tensor_file.h"

DEFINE_bool(verbose, false, "Also list every weight, every operator's outputs, and every note.");

namespace doppio::tools {
namespace {

int Check(Operands operands) {
  // Reading the weights, as opposed to mapping them, verifies what checksums they have.
  ModelFile file = ReadModelFile(ForRank(operands[0]));
  const bool is_plan = file.plan != nullptr;
  Job job = is_plan ? PlanJobFromFlags(file) : JobFromFlags(std::exchange(file, {}));
  std::string checksums;
  for (const std::string& path : PathsFromFlags().weights) {
    if (io::IsFile(path) && checksums != "absent") {
      checksums = HasChecksums(path) ? "verified" : "absent";
    }
  }
  const NetReport report = is_plan ? CheckPlan(file, job.model, InspectOptionsOf(job))
                                   : CheckNet(std::move(job.model), InspectOptionsOf(job));
  if (FLAGS_json) {
    PrintJson(CheckReportJson(report, checksums));
  } else {
    Print(CheckReportText(report, ForRank(operands[0]), checksums, FLAGS_verbose));
  }
  DOPPIO_CHECK(report.ok(), operands[0], " has errors");
  return 0;
}

std::vector<std::string> Flags() {
  std::vector<std::string> flags = ModelAndBackendFlags({"verbose", "json"});
  std::erase(flags, "mmap");
  return flags;
}

const bool kRegistered = Register({
    .name = "check",
    .operands = "NET",
    .summary = "Says what a net or a plan needs and gives, and lists all its problems.",
    .details = "Only the init net runs. The exit status is 1 if there are errors.",
    .example = "doppio check predict_net.pb --init_net=init_net.pb --input_shapes=data=1x3x224x224",
    .flags = Flags(),
    .run = Check,
});

}  // namespace
}  // namespace doppio::tools
