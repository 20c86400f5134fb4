#include "doppio/tensor_file.h"
#include "doppio/testing/op_tester.h"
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

TEST_F(FilesTest, AnUnknownExtensionIsRefused) {
  Fails("run net.pbtxt --input=x.safetensors --output=y.npz", "cannot be written as .npz");
  EXPECT_FALSE(Exists("y.npz"));
}

TEST_F(FilesTest, ConvertKeepsOtherProgramsMetadata) {
  const std::string header =
      R"({"__metadata__":{"format":"pt"},"t":{"dtype":"U8","shape":[],"data_offsets":[0,1]}})";
  Write("a.safetensors", static_cast<char>(header.size()) + std::string(7, '\0') + header + "x");
  Succeeds("convert a.safetensors a.safetensors");
  ExpectContains(Read("a.safetensors"), R"("format":"pt","xxh3:t")");
  Succeeds("convert a.safetensors a.minidb");
  ExpectContains(Output("stderr"), "no place for the metadata \"format\"");
}

TEST_F(FilesTest, AnInitNetKeepsTheFormatOfFusedRows) {
  WriteBlobs(Path("a.minidb"),
             {{"rows", RandomTensor({DType::kUint8, {2, 8}, {}, RowFormat::k2Bit}, 0, 255)}});
  Succeeds("convert a.minidb init.pb");
  Fails("convert init.pb init.pb --to=minidb", "TO would overwrite FROM");
  Succeeds("convert init.pb b.safetensors");
  EXPECT_EQ(ReadTensors(Path("b.safetensors")).at("rows").type().row_format, RowFormat::k2Bit);
}

#ifdef DOPPIO_ALL_FAMILIES
TEST_F(FilesTest, QuantizeReplacesBothOutputsOrNeither) {
  Write("old.safetensors", "old");
  const std::string samples = " --samples=x.safetensors";
  Fails("quantize net.pbtxt q.pbtxt q.pbtxt" + samples, "NEW_WEIGHTS would overwrite NEW_NET");
  Fails("quantize net.pbtxt absent/q.pbtxt old.safetensors" + samples, "cannot write absent");
  EXPECT_EQ(Read("old.safetensors"), "old");
}

TEST_F(FilesTest, ATensorThatCannotBeReadIsAnErrorOnlyWhereItIsUsed) {
  const std::string header = R"({"steps":{"dtype":"U64","shape":[],"data_offsets":[0,8]}})";
  Write("w.safetensors",
        static_cast<char>(header.size()) + std::string(7, '\0') + header + "12345678");
  Write("add.pbtxt", "op { type: 'Add' input: ['x', 'steps'] output: 'y' }");
  const std::string files = " --input=x.safetensors --weights=w.safetensors";
  Succeeds("run net.pbtxt" + files);
  Fails("run add.pbtxt" + files, "a tensor of \"U64\", which Doppio cannot read");
}
#endif

#ifndef _WIN32
TEST_F(FilesTest, PipesAreReadOnce) {
  Write("bad.pbtxt", "op { type: 'Clop' input: 'x' output: 'y' }");
  const auto piped = [&](const char* file, const char* arguments) {
    return Text("--version >version && cat ", file, " | ", DOPPIO_EMULATOR, " '", DOPPIO_PROGRAM,
                "' ", arguments);
  };
  Succeeds(piped("net.pbtxt", "convert /dev/stdin net.pb"));
  Succeeds(piped("x.safetensors", "convert /dev/stdin x.minidb"));
  ExpectNear(ReadTensors(Path("x.minidb")).at("x"), x_);
  Succeeds(piped("x.safetensors", "check net.pb --weights=/dev/stdin"));
  ExpectContains(Fails(piped("bad.pbtxt", "check /dev/stdin"), "has errors"), "Clop");
}
#endif

}  // namespace
}  // namespace doppio
