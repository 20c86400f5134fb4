// Small MobileNets that ONNX Runtime 1.26 quantized, with its results.
// `benchmarks/quantized_onnx.py
// --samples` writes them, and without that flag compares the speed of a whole one.

#include <algorithm>

#include "doppio/tensor_file.h"
#include "tests/offload_nets.h"

namespace doppio {
namespace {

TEST(OnnxQuantizedTest, ModelsFromOnnxRuntimeAgreeWithinAStep) {
  const std::string folder = DOPPIO_SOURCE_DIR "/tests/onnx_import/quantized/";
  for (const char* form : {"qdq", "qlinear"}) {
    SCOPED_TRACE(form);
    const Model model = LoadModel({.net = Text(folder, form, ".onnx")});
    const std::vector<OpSpec>& ops = model.net.ops;
    for (const OpSpec& op : ops) {
      EXPECT_TRUE(op.type.starts_with("Int8") || op.type == "Transpose" || op.type == "Flatten" ||
                  op.type == "SetQuantization" || &op == &ops.back())
          << op.type;
    }
    const auto last = std::ranges::find(ops, "Int8FC", &OpSpec::type);
    ASSERT_NE(last, ops.end());
    ExpectNear(Predictor(model).Run({{"x", ReadNpy(folder + "x.npy")}}).at("y"),
               ReadNpy(Text(folder, form, ".npy")), {1.01 * last->FindArg("Y_scale")->f});
  }
}

}  // namespace
}  // namespace doppio
