#include "cli/inspection.h"
#include "core/platform/platform.h"
#include "core/platform/program.h"
#include "core/platform/temporary_folder.h"

DEFINE_bool(rewritten, false, "Draw the net as it runs, after folding and fusion.");
DEFINE_string(around, "", "Draw only the surroundings of this blob.");
DEFINE_int32(depth, 3, "With --around: how many operators to follow from the blob.");

namespace doppio::tools {
namespace {

// Graphviz works on files in a folder of its own, so that a failure leaves an older picture whole.
void Render(const std::string& dot, const std::string& path) {
  const std::string format = path.substr(path.rfind('.') + 1);
  const platform::TemporaryFolder folder;
  const std::string source = folder.path() + "/net";
  platform::WriteText(source, dot);
  try {
    const int status = platform::RunProgram({"dot", "-T" + format, "-O", source});
    DOPPIO_CHECK(status == 0, "dot ended with status ", status);
  } catch (const Error& error) {
    Fail(error.what(), "; a picture needs Graphviz, but a .dot file does not");
  }
  platform::WriteText(path, platform::ReadWholeFile(source + "." + format));
}

int Draw(Operands operands) {
  DOPPIO_CHECK(IsSet("around") || !IsSet("depth"), "--depth needs --around");
  Job job = JobFromFlags(operands[0]);
  const std::string dot = DrawNet(std::move(job.model), FLAGS_rewritten, InspectOptionsOf(job),
                                  {FLAGS_around, FLAGS_depth});
  if (FLAGS_output.empty()) {
    Print(dot);
  } else if (FLAGS_output.ends_with(".svg") || FLAGS_output.ends_with(".png")) {
    Render(dot, FLAGS_output);
  } else {
    DOPPIO_CHECK(FLAGS_output.ends_with(".dot") || FLAGS_output.ends_with(".gv"),
                 "--output must end in .svg, .png, .dot or .gv, but is ", Quoted(FLAGS_output));
    platform::WriteText(FLAGS_output, dot);
  }
  return 0;
}

const bool kRegistered = Register({
    .name = "graph",
    .operands = "NET",
    .summary = "Draws a net, with types on its edges.",
    .details = "It prints DOT, or writes a .dot file or, through Graphviz, a .svg or .png file. "
               "Operators have the numbers that messages use. Quantized edges are orange, and "
               "operators with problems red.",
    .example = "doppio graph predict_net.pb --init_net=init_net.pb "
               "--input_shapes=data=1x3x224x224 --output=net.svg",
    .flags = ModelAndBackendFlags({"rewritten", "around", "depth", "output"}),
    .run = Draw,
});

}  // namespace
}  // namespace doppio::tools
