// The file format: the ways in which tensors are stored, external data, and damage.

#include <filesystem>

#include "core/io/file.h"
#include "core/io/wire_writer.h"
#include "core/platform/platform.h"
#include "core/platform/temporary_folder.h"
#include "doppio/limits.h"
#include "tests/offload_nets.h"
#include "tests/onnx_models.h"

namespace doppio {
namespace {

// A model whose one output is the initializer "w" of two elements, whose values `fill` writes.
template <class F>
std::string WithTensor(DType dtype, const F& fill) {
  io::WireWriter out;
  out.Integer(1, 8);
  out.Nested(7, [&] {
    out.Nested(5, [&] {
      out.Integer(1, 2);
      out.Integer(2, onnx::ToElementType(dtype));
      out.Bytes(8, "w");
      fill(out);
    });
    out.Nested(12, [&] { out.Bytes(1, "w"); });
  });
  out.Nested(8, [&] { out.Integer(2, 17); });
  return out.ToString();
}

Tensor ValueOf(const Model& model) { return Predictor(model).Run({}).at("w"); }

TEST(OnnxReaderTest, ValuesMayBeRawPackedOrOneByOne) {
  const auto floats = [](io::WireWriter& out) { out.Float(4, 1.5), out.Float(4, -2); };
  ExpectNear(ValueOf(Imported(WithTensor(DType::kFloat, floats))),
             MakeTensor<float>({2}, {1.5, -2}));
  const std::vector<int64_t> numbers = {-3, 7};
  const auto packed = [&](io::WireWriter& out) { out.Integers<int64_t>(5, numbers); };
  ExpectNear(ValueOf(Imported(WithTensor(DType::kInt8, packed))), MakeTensor<int8_t>({2}, {-3, 7}));
  ExpectNear(ValueOf(Imported(WithTensor(DType::kBool, packed))),
             MakeTensor<bool>({2}, {true, true}));
  ExpectThrows([&] { Imported(WithTensor(DType::kInt64, packed)); }, "too few values");
  ExpectThrows(
      [] {
        Imported(WithTensor(DType::kFloat, [](io::WireWriter& out) { out.Bytes(9, "short"); }));
      },
      "needs 8 bytes but has 5");
}

TEST(OnnxReaderTest, ExternalDataStaysInTheModelsFolder) {
  const platform::TemporaryFolder top;
  const std::string folder = top.path() + "/model", path = folder + "/model.onnx";
  std::filesystem::create_directories(folder + "/data");
  const std::string bytes(io::AsText(MakeTensor<float>({3}, {1, 2, 3}).bytes()));
  platform::WriteText(folder + "/data/w.bin", bytes);
  platform::WriteText(top.path() + "/other.bin", bytes);
  const auto model = [](const std::string& location, const char* offset) {
    return WithTensor(DType::kFloat, [&](io::WireWriter& out) {
      out.Nested(13, [&] { out.Bytes(1, "location"), out.Bytes(2, location); });
      out.Nested(13, [&] { out.Bytes(1, "offset"), out.Bytes(2, offset); });
      out.Integer(14, 1);
    });
  };
  const auto load = [&](const std::string& location, const char* offset = "4") {
    platform::WriteText(path, model(location, offset));
    return LoadModel({.net = path});
  };
  ExpectNear(ValueOf(load("data/w.bin")), MakeTensor<float>({2}, {2, 3}));
  ExpectThrows([&] { load("data/w.bin", "8"); }, "has 12 bytes");
  ExpectThrows([&] { load("data/w.bin", "-4"); }, "must be a number");
  ExpectThrows([&] { load("lost.bin"); }, "must be copied along");
  ExpectThrows([&] { load("../other.bin"); }, "outside the model's folder");
  ExpectThrows([&] { load(top.path() + "/other.bin"); }, "outside the model's folder");
  ExpectThrows([&] { Imported(model("data/w.bin", "4")); }, "in memory");
#ifndef _WIN32  // Where links need a privilege.
  std::filesystem::create_symlink("../other.bin", folder + "/link.bin");
  ExpectThrows([&] { load("link.bin"); }, "outside the model's folder");
#endif
}

TEST(OnnxReaderTest, EveryTruncationIsRefused) {
  const std::string whole = onnx::WriteModelMessage(
      {17, GraphOf({{"Add", {"x", "w"}, {"y"}}}, {{"x", Floats({2})}}, {{"w", Floats({2})}})});
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THROW(Imported(std::string_view(whole).substr(0, size)), InvalidModel) << size;
  }
}

TEST(OnnxReaderTest, NestingIsLimited) {
  onnx::GraphMessage graph = GraphOf({{"Identity", {"c"}, {"y"}}}, {});
  for (int depth = 0; depth <= kMaxNesting; ++depth) {
    graph = GraphOf({{"If", {"c"}, {"y"}, {GraphAttribute("then_branch", graph)}}}, {});
  }
  ExpectThrows([&] { Imported(graph); }, "nested more than");
}

TEST(OnnxReaderTest, APyTorchFileGetsTheLineThatExportsIt) {
  const platform::TemporaryFolder folder;
  for (const auto& [name, line] : {std::pair("/m.pt", "torch.onnx.export(model.eval()"),
                                   std::pair("/m.pt2", "torch.onnx.export(torch.export.load(")}) {
    const std::string path = folder.path() + name;
    platform::WriteText(path, "PK\x03\x04 and the rest of an archive");
    ExpectThrows([&] { LoadModel({.net = path}); }, line);
  }
}

}  // namespace
}  // namespace doppio
