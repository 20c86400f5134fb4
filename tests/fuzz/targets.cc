#include "tests/fuzz/targets.h"

#include <random>

#include "core/platform/platform.h"
#include "core/platform/temporary_folder.h"
#include "core/tensor/vocabulary.h"
#include "doppio/detail/random_tensor.h"
#include "doppio/detail/simd.h"
#include "doppio/doppio.h"
#include "doppio/model_file.h"
#include "doppio/schema.h"
#include "doppio/tensor_file.h"

namespace doppio::fuzz {
namespace {

using Seeds = std::vector<std::string>;

// Copying reads every value, so that a sanitizer sees a tensor that reaches past its memory.
void Touch(const BlobMap& blobs) {
  for (const auto& [name, blob] : blobs) blob.tensor().Clone();
}

template <class F>
std::string Written(const F& write) {
  const std::string path = ScratchFolder() + "/seed";
  write(path);
  return platform::ReadWholeFile(path);
}

BlobMap SampleBlobs() {
  return {{"f", RandomTensor({DType::kFloat, {2, 3}}, -1, 1)},
          {"h", RandomTensor({DType::kHalf, {3}}, -1, 1)},
          {"b", RandomTensor({DType::kBool, {}}, 0, 1)},
          {"e", Tensor(DType::kInt64, {0, 2})},
          {"q", RandomTensor({DType::kUint8, {4}, Quantization::PerTensor(0.5, 3)}, 0, 255)}};
}

Seeds SafetensorsSeeds() {
  BlobMap blobs = SampleBlobs();
  blobs["c"] = RandomTensor({DType::kInt8, {2}, Quantization::PerChannel({1, 2}, {0, 1}, 0)}, 0, 9);
  std::string seed = Written([&](const std::string& path) { WriteSafetensors(path, blobs); });
  return {seed};
}

Seeds MinidbSeeds() {
  BlobMap blobs = SampleBlobs();
  blobs["s"] = Tensor::From<std::string>({"one", "", "three"}, {3});
  blobs["t"].Emplace<std::string>("text");
  blobs["i"].Emplace<Vocabulary>(DType::kString, 9).Load(blobs["s"].tensor());
  Seeds seeds;
  for (const MinidbLayout layout : {MinidbLayout{}, MinidbLayout{2, true}}) {
    seeds.push_back(Written([&](const std::string& path) {
      WriteMinidb(path, blobs, [&](const std::string&) { return layout; });
    }));
  }
  return seeds;
}

Seeds NpySeeds() {
  Seeds seeds = {
      Written([](const std::string& path) { WriteNpy(path, SampleBlobs()["f"].tensor()); })};
  std::string turned = seeds[0];
  turned.replace(turned.find("False"), 5, "True ").replace(turned.find("<f4"), 1, ">");
  seeds.push_back(turned);
  return seeds;
}

Seeds NetFileSeeds() {
  const std::string text = R"(name: "n" external_input: "x" device_option { cuda_gpu_id: 0 }
      op { type: "If" input: "x" arg { name: "then_net" n { op { type: "Relu" output: "y" } } } }
      op { type: "GivenTensorFill" output: "w" arg { name: "values" floats: [1, 2.5, -inf] } })";
  NetSpec net = ParseNet(text);
  net.ops[1].SetArg(Argument::Floats("values", std::vector<float>(300, 1)));
  return {text,
          Written([&](const std::string& path) { WriteNet(path, net, FileFormat::kBinary); })};
}

// The first byte picks an operator that reads fused rows, the second gives the number of rows and
// the SIMD target, and the rest are the rows.
bool DecodeRows(std::string_view bytes) {
  static const std::vector<std::string> readers = [] {
    std::vector<std::string> names = OperatorNames();
    std::erase_if(names, [](const std::string& name) {
      return name.find("Fused") == std::string::npos || name.find("ToFused") != std::string::npos ||
             name.find("Weighted") != std::string::npos ||
             name.find("Quantization") != std::string::npos;
    });
    return names;
  }();
  if (bytes.size() < 2 || readers.empty()) return false;
  ChooseSimdTarget(static_cast<uint8_t>(bytes[1]) / 40);
  OpSpec op{
      readers[static_cast<uint8_t>(bytes[0]) % readers.size()], {"rows", "ids", "lengths"}, {"y"}};
  op.inputs.resize(std::min<size_t>(FindSchema(op.type)->inputs.size(), 3));
  const int32_t rows = static_cast<uint8_t>(bytes[1]) % 40 + 1;
  const int64_t width = (std::ssize(bytes) - 2) / rows;
  const auto data = std::as_bytes(std::span(bytes)).subspan(2, static_cast<size_t>(rows * width));
  return Accepts([&] {
    Workspace workspace;
    workspace.Feed("rows", Tensor::Borrow(data, {DType::kUint8, {rows, width}}).Clone());
    workspace.Feed("ids", Tensor::From<int32_t>({rows - 1, 0}, {2}));
    workspace.Feed("lengths", Tensor::From<int32_t>({2}, {1}));
    workspace.RunOperatorOnce(op);
  });
}

Seeds RowSeeds() {
  Seeds seeds;
  for (char reader = 0; reader < 20; ++reader) {
    const std::string row = std::string{2, 1} + std::string(8 + 3 * reader, '\x3c');
    seeds.push_back(std::string{reader, 1} + row + row);
  }
  return seeds;
}

Seeds NetSeeds() {
  std::mt19937 random(1);
  Seeds seeds(2000, std::string(300, 0));
  for (std::string& seed : seeds) {
    for (char& byte : seed) byte = static_cast<char>(random());
  }
  return seeds;
}

}  // namespace

const std::vector<Target>& Targets() {
  using Bytes = std::string_view;
  static const std::vector<Target> targets = {
      {"safetensors", [](Bytes b) { return Accepts([&] { Touch(ParseSafetensors(b)); }); },
       SafetensorsSeeds},
      {"npy", [](Bytes b) { return Accepts([&] { ParseNpy(b).Clone(); }); }, NpySeeds},
      {"minidb", [](Bytes b) { return Accepts([&] { Touch(ParseMinidb(b)); }); }, MinidbSeeds},
      {"net_file", [](Bytes b) { return Accepts([&] { ParseNet(b); }); }, NetFileSeeds},
      {"onnx", RunOnnxModel, OnnxSeeds},
      {"fused_rows", DecodeRows, RowSeeds},
      {"nets", [](Bytes b) { return RunGeneratedNet(b); }, NetSeeds},
  };
  return targets;
}

void ChooseSimdTarget(size_t choice) {
  static const std::vector<std::string> targets = SimdTargets();
  UseSimdTarget(targets[choice % targets.size()]);
}

void LimitMemory() {
  // The limit for one tensor stays high, so that empty tensors can have huge dimensions.
  SetMemoryLimits({GetMemoryLimits().tensor_bytes, MemoryInUse() + (4 << 20)});
}

const std::string& ScratchFolder() {
  static const platform::TemporaryFolder folder;
  return folder.path();
}

}  // namespace doppio::fuzz
