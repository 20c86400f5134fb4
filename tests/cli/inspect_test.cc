#include <gtest/gtest.h>

#include "tests/cli/program.h"

namespace doppio {
namespace {

class InspectTest : public ProgramTest {
 protected:
  InspectTest() {
    Write("init.pbtxt", R"(
        op { type: "XavierFill" output: "w" arg { name: "shape" ints: [5, 3] } }
        op { type: "ConstantFill" output: "b" arg { name: "shape" ints: 5 } })");
    Write("net.pbtxt",
          R"(op { type: "FC" name: "layer" input: ["x", "w", "b"] output: "h" engine: "CUDNN" }
op { type: "Relu" input: "h" output: "r" arg { name: "order" s: "NCHW" } }
op { type: "Int8Quantize" input: "r" output: "y" })");
  }
  const std::string model_ = "net.pbtxt --init_net=init.pbtxt ";
};

TEST_F(InspectTest, CheckDescribesASoundNet) {
  const std::string text = Succeeds("check " + model_ + "--input_shapes=x=4x3");
  ExpectContains(text, "Inputs:\n  \"x\" float[4, 3]\nOutputs:\n  \"y\" uint8[4, 5] (scale 1");
  ExpectContains(text, "Activations: 208 B");
  ExpectContains(text, "the engine \"CUDNN\" is ignored");
  ExpectContains(text, "net.pbtxt:2: Relu (operator 1): the argument \"order\" is ignored");
  ExpectContains(Succeeds("check " + model_ + "--input_shapes=x=4x3 --json"),
                 R"("shape":[4,5],"quantized":false}],"multiply_adds":60.0})");
  ExpectContains(Succeeds("check " + model_), "\"x\" float[?, 3]");
}

TEST_F(InspectTest, CheckListsEveryProblemWithItsLine) {
  Write("net.pbtxt", R"(op { type: "FC" input: ["x", "w", "b"] output: "h" }
op { type: "Reul" input: "h" output: "r" }
op { type: "Clip" input: "x" output: "c" arg { name: "mxa" f: 1 } }
op { type: "LSTMUnitOfMine" input: "c" output: "y" })");
  const std::string text = Fails("check " + model_ + "--input_shapes=x=4x7", "has errors");
  ExpectContains(text, "Unsupported: LSTMUnitOfMine, Reul\nerror: net.pbtxt:1: FC");
  ExpectContains(text, "did you mean \"Relu\"?\n  2 | op { type: \"Reul\"");
  ExpectContains(text, "did you mean \"max\"?\n  3 | ");
}

TEST_F(InspectTest, CheckVerifiesChecksums) {
  Succeeds("convert init.pbtxt w.safetensors");
  ExpectContains(Succeeds("check net.pbtxt --weights=w.safetensors"), "checksums verified");
  Write("0.safetensors", Read("w.safetensors"));
  ExpectContains(Succeeds("check net.pbtxt --weights={rank}.safetensors"), "checksums verified");
  std::string damaged = Read("w.safetensors");
  damaged.back() ^= 1;
  Write("w.safetensors", damaged);
  Fails("check net.pbtxt --weights=w.safetensors", "does not match its checksum");
}

TEST_F(InspectTest, GraphShowsTypesAndFusion) {
  const std::string dot = Succeeds("graph " + model_ + "--input_shapes=x=4x3");
  ExpectContains(dot, R"(op0 -> op1 [label=" h\n float[4, 5]"])");
  ExpectContains(dot, R"(quantized uint8[4, 5]", color=darkorange)");
  ExpectContains(Succeeds("graph " + model_ + "--rewritten"), R"(0: FC layer\n+ 1: Relu)");
  Fails("graph " + model_ + "--output=net.gif", "must end in .svg");
}

TEST_F(InspectTest, NamesStayTextInEveryFormat) {
  Write("net.pbtxt", R"(op { type: "Relu" name: "a\"];\\N<b>&lt;\n" input: "x" output: "y" })");
  ExpectContains(Succeeds("graph net.pbtxt"), R"(Relu a\"];\\N<b>&amp;lt; ")");
  const std::string escaped = R"(a\"];\\N<b>&lt;\n")";
  ExpectContains(Succeeds("check net.pbtxt --json"), escaped);
  ExpectContains(
      Succeeds("bench net.pbtxt --input_shapes=x=1 --seconds=0 --profile --json --trace=t"),
      escaped);
  ExpectContains(Output("t"), escaped);
}

TEST_F(InspectTest, GraphRendersSvgOrAsksForGraphviz) {
  if (Start("graph " + model_ + "--output=net.svg") == 0) {
    ExpectContains(Output("net.svg"), ">0: FC layer</text>");
  } else {
    ExpectContains(Output("stderr"), "cannot start dot");
  }
}

TEST_F(InspectTest, ProfileKeepsTheUsersNamesAfterFusion) {
  const std::string bench = "bench " + model_ + "--input_shapes=x=4x3 --seconds=0 ";
  ExpectContains(Succeeds(bench + "--profile --json"), R"({"type":"FC+Relu","name":"layer+r")");
  ExpectContains(Succeeds(bench + "--profile --trace=trace.json"), "GFLOP/s");
  ExpectContains(Output("trace.json"), R"("name":"FC+Relu layer+r","ph":"X")");
}

TEST_F(InspectTest, InputShapesTakeATypeAndARange) {
  Write("net.pbtxt", R"(op { type: "Copy" input: "x" output: "y" })");
  EXPECT_EQ(Succeeds("run net.pbtxt --input_shapes=x=int64:2:-7..-7"), "y: int64[2]\n  -7, -7\n");
  EXPECT_EQ(Succeeds("run net.pbtxt --input_shapes=x=int32:1:19999999..19999999"),
            "y: int32[1]\n  19999999\n");
  Fails("run net.pbtxt --input_shapes=x=2xq", "the form is NAME=");
  Fails("run net.pbtxt --input_shapes=x=2:5..1", "reversed");
}

}  // namespace
}  // namespace doppio
