#include "doppio/detail/test_case.h"

#include <nlohmann/json.hpp>

#include "core/io/file.h"
#include "core/io/paths.h"
#include "core/platform/platform.h"
#include "doppio/model_file.h"
#include "doppio/tensor_file.h"

namespace doppio {
namespace {

constexpr const char* kNet = "/net.pbtxt";
constexpr const char* kInput = "/input.safetensors";
constexpr const char* kWeights = "/weights.safetensors";
constexpr const char* kExpected = "/expected.safetensors";
constexpr const char* kSettings = "/case.json";

struct Settings {
  CompareOptions tolerance{};
  bool expect_error = false;
  uint64_t seed = 0;
};

Settings ReadSettings(const std::string& path) {
  if (!io::IsFile(path)) return {};
  try {
    const auto json = nlohmann::json::parse(platform::ReadWholeFile(path));
    return {{json.value("atol", 0.0), json.value("rtol", 0.0),
             json.value("max_quant_step", int64_t{0})},
            json.value("expect_error", false),
            json.value("seed", uint64_t{0})};
  } catch (const nlohmann::json::exception& error) {
    Fail(path, ": ", error.what());
  }
}

void WriteSettings(const std::string& path, const Settings& settings) {
  const CompareOptions& tolerance = settings.tolerance;
  const nlohmann::json json = {{"atol", tolerance.atol},
                               {"rtol", tolerance.rtol},
                               {"max_quant_step", tolerance.max_quant_step},
                               {"expect_error", settings.expect_error},
                               {"seed", settings.seed}};
  platform::WriteText(path, json.dump() + '\n');
}

BlobMap AsBlobs(const TensorMap& tensors) { return {tensors.begin(), tensors.end()}; }

// Throws if the case fails.
void Check(const std::string& folder, PredictorOptions options) {
  const Settings settings = ReadSettings(folder + kSettings);
  const auto optional = [&](const char* file) {
    return io::IsFile(folder + file) ? ReadTensors(folder + file) : TensorMap();
  };
  const TensorMap inputs = optional(kInput);
  const BlobMap weights = AsBlobs(optional(kWeights));
  const BlobMap expected = settings.expect_error ? BlobMap() : ReadBlobs(folder + kExpected);
  DOPPIO_CHECK(settings.expect_error || !expected.empty(), folder, kExpected, " has no tensor");
  for (const auto& [name, tensor] : inputs) options.inputs.push_back(name);
  for (const auto& [name, blob] : expected) options.outputs.push_back(name);
  options.workspace.seed = settings.seed;
  options.workspace.root_folder = folder;

  TensorMap outputs;
  try {
    outputs =
        Predictor(MakeModel({}, ReadNet(folder + kNet), weights, options), options).Run(inputs);
  } catch (const Error&) {
    if (settings.expect_error) return;
    throw;
  }
  DOPPIO_CHECK(!settings.expect_error, "expected an error, but the net ran");
  std::vector<std::string> lines;
  for (const Difference& difference : Compare(AsBlobs(outputs), expected, settings.tolerance)) {
    lines.push_back(Text(Quoted(difference.blob), ": ", difference.message));
  }
  DOPPIO_CHECK(lines.empty(), Join(lines, "\n"));
}

}  // namespace

std::vector<std::string> FindTestCases(const std::string& folder) {
  return io::FoldersWith(folder, kNet + 1);
}

std::optional<std::string> RunTestCase(const std::string& folder, WorkspaceOptions options) {
  try {
    Check(folder, {.workspace = std::move(options)});
  } catch (const Error& error) {
    return error.what();
  }
  return std::nullopt;
}

void RecordTestCase(const std::string& folder, const Model& model, const TensorMap& inputs,
                    PredictorOptions options, const CompareOptions& tolerance) {
  const Settings settings{.tolerance = tolerance, .seed = options.workspace.seed.value_or(0)};
  options.workspace.seed = settings.seed;
  const TensorMap outputs = Predictor(model, options).Run(inputs);
  io::CreateFolders(folder);
  platform::WriteAllOrNone([&] {
    WriteSafetensors(folder + kExpected, AsBlobs(outputs));
    WriteSafetensors(folder + kInput, AsBlobs(inputs));
    if (!model.weights.empty() || io::IsFile(folder + kWeights)) {
      WriteSafetensors(folder + kWeights, model.weights);
    }
    WriteSettings(folder + kSettings, settings);
    WriteNet(folder + kNet, model.net, FileFormat::kText);
  });
}

}  // namespace doppio
