#include "doppio/tensor_file.h"
#include "doppio/testing/op_tester.h"
#include "tests/cli/program.h"

#ifdef DOPPIO_ALL_FAMILIES
namespace doppio {
namespace {

class QuantizeCommandTest : public ProgramTest {
 protected:
  QuantizeCommandTest() {
    Write("net.pbtxt", R"(op { type: "FC" name: "dense" input: ["x", "w", "b"] output: "y" })");
    WriteBlobs(Path("w.safetensors"), {{"w", RandomTensor({DType::kFloat, {16, 32}}, -1, 1, 1)},
                                       {"b", RandomTensor({DType::kFloat, {16}}, -1, 1, 2)}});
    WriteBlobs(Path("x.safetensors"), {{"x", RandomTensor({DType::kFloat, {8, 32}}, -1, 1, 3)}});
  }

  const std::string command_ = "quantize net.pbtxt q.pbtxt q.safetensors --weights=w.safetensors ";
};

TEST_F(QuantizeCommandTest, WritesAModelThatGivesCloseResults) {
  const std::string report = Succeeds(command_ + "--samples=x.safetensors");
  ExpectContains(report, "2112 -> 704 bytes, 3x smaller");
  ExpectContains(report, "dense ");
  ExpectContains(Output("q.pbtxt"), "Int8FC");
  Succeeds("run net.pbtxt --weights=w.safetensors --input=x.safetensors --output=want.npy");
  Succeeds("run q.pbtxt --weights=q.safetensors --input=x.safetensors --output=got.npy");
  ExpectNear(ReadNpy(Path("got.npy")), ReadNpy(Path("want.npy")), {.absolute = 0.1});
}

TEST_F(QuantizeCommandTest, ReportsAsJsonAndExplainsMistakes) {
  const std::string report =
      Succeeds(command_ + "--samples=x.safetensors --validation=x.safetensors --skip=dense --json");
  ExpectContains(report, R"("outputs":[{"name":"y","cosine":1.0,)");
  ExpectContains(report, R"("layers":[])");
  Fails(command_, "--samples");
  Fails("quantize net.pbtxt q.npy q.safetensors --samples=x.safetensors", ".pbtxt or .pb");
}

}  // namespace
}  // namespace doppio
#endif
