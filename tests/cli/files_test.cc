#include "doppio/tensor_file.h"
#include "tests/cli/program.h"

namespace doppio {
namespace {

class FilesTest : public ProgramTest {
 protected:
  FilesTest() {
    Write("net.pbtxt", "op { type: 'Clip' input: 'x' output: 'y' }");
    WriteBlobs(Path("x.safetensors"), {{"x", x_}});
    WriteNpy(Path("x.npy"), x_);
  }

  const Tensor x_ = Tensor::From<float>({1, 2}, {2});
};

TEST_F(FilesTest, NoCommandOverwritesAFileThatItReads) {
  const std::string net = Read("net.pbtxt"), weights = Read("x.safetensors");
  const std::string model = " net.pbtxt --weights=x.safetensors ";
  Fails("run" + model + "--output=./net.pbtxt", "--output would overwrite NET");
  Fails("run" + model + "--output=x.safetensors", "would overwrite --weights");
  Fails("run net.pbtxt --input=x=x.npy --output=x.npy", "would overwrite --input");
  Fails("bench" + model + "--trace=net.pbtxt", "--trace would overwrite NET");
  EXPECT_EQ(Read("net.pbtxt"), net);
  EXPECT_EQ(Read("x.safetensors"), weights);
}

}  // namespace
}  // namespace doppio
