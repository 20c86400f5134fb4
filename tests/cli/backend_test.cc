#include "tests/cli/program.h"

#ifdef DOPPIO_ALL_FAMILIES

namespace doppio {
namespace {

class BackendProgramTest : public ProgramTest {
 protected:
  BackendProgramTest() {
    Write("net.pbtxt", R"(
        op { type: "Abs" input: "x" output: "a" }
        op { type: "Sqrt" input: "a" output: "b" }
        op { type: "Cbrt" input: "b" output: "c" }
        op { type: "Negative" input: "c" output: "y" })");
  }
};

TEST_F(BackendProgramTest, RunsAndShowsPartitions) {
  const std::string net = " net.pbtxt --input_shapes=x=2x3";
  const std::string offloaded = net + " --backend=doppio --keep_back=Cbrt";
  EXPECT_EQ(Succeeds("run" + offloaded), Succeeds("run" + net));
  ExpectContains(Succeeds("check" + offloaded),
                 "Partitions:\n  0: operators 0-1\n  1: operator 3\n"
                 "On Doppio:\n  Cbrt (operator 2): it is kept back\n");
  ExpectContains(Succeeds("check --json --min_subgraph=2" + offloaded), "\"stays\":\"its subgraph");
  ExpectContains(Succeeds("graph" + offloaded), "partition 1 on doppio");
  ExpectContains(Succeeds("graph --rewritten" + offloaded), "Onnxifi partition 1");
  Fails("run --backend=glow" + net, "there is no backend \"glow\"");
  Fails("run --keep_back=Cbrt" + net, "need a --backend");
}

TEST_F(BackendProgramTest, ConvertWritesOnnxOrNothing) {
#ifdef DOPPIO_HAS_ONNX
  Succeeds("convert net.pbtxt --fetch=b --output=part.onnx");
  ExpectContains(Read("part.onnx"), "Sqrt");
  Fails("convert net.pbtxt model.onnx", "Cbrt (operator 2): it has no ONNX form");
#else
  Fails("convert net.pbtxt model.onnx", "DOPPIO_FAMILIES");
#endif
  EXPECT_FALSE(Exists("model.onnx"));
}

}  // namespace
}  // namespace doppio

#endif
