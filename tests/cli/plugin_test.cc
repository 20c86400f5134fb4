#include "tests/cli/program.h"

#ifdef DOPPIO_PLUGIN

namespace doppio {
namespace {

TEST_F(ProgramTest, LoadsAPluginOfItsOwnVersionOnly) {
  const std::string run = "run \"" DOPPIO_SOURCE_DIR "/examples/custom_operator/net.pbtxt\"";
  Fails(run, "SoftShrink");
  ExpectContains(Succeeds(run + " \"--plugin=" DOPPIO_PLUGIN "\""), "-2, 0, 0, 1.5, 4");
  Fails(run + " \"--plugin=" DOPPIO_OTHER_PLUGIN "\"", "built against Doppio \"0.0.9\"");
  Fails(run + " --plugin=" + Write("unmarked.so", "old"), "not built against this version");
}

}  // namespace
}  // namespace doppio

#endif
