#include <gtest/gtest.h>

#include <vector>

#include "doppio/doppio.h"
#include "doppio/profiler.h"

// The C++ of the manual. run_blocks.py runs it among the files that the pages make: the code of
// docs/embedding.md and docs/models.md uses the nets of docs/writing-nets.md.

namespace {

doppio::Predictor LoadLayer() {
  const auto predictor = doppio::Predictor::Load("layer_init.pbtxt", "layer.pbtxt");
  return predictor;
}

std::vector<float> Copy(std::span<const float> values) { return {values.begin(), values.end()}; }

const std::vector<float> kRight = {2, 6};

void ExpectThreeProbabilities(std::span<const float> prob) {
  ASSERT_EQ(prob.size(), 3U);
  EXPECT_NEAR(prob[0] + prob[1] + prob[2], 1, 1e-5);
}

TEST(ReadmeTest, RunsTheExampleModel) {
  const auto model =
      doppio::Predictor::Load("examples/mlp/init_net.pbtxt", "examples/mlp/predict_net.pbtxt");
  const auto data = doppio::Tensor::From<float>({1, 2, 3, 4, 5, 6, 7, 8}, {1, 8});
  const doppio::Tensor prob = model.Run({{"data", data}}).at("prob");
  ExpectThreeProbabilities(prob.values<float>());
}

TEST(WalkthroughTest, RunsTheQuantizedModel) {
  const auto predictor =
      doppio::Predictor::Load({.net = "int8.pbtxt", .weights = {"int8.safetensors"}});
  const doppio::TensorMap outputs =
      predictor.Run({{"data", doppio::Tensor::From<float>({1, 0, -1, 0, 1, 0, -1, 0}, {1, 8})}});
  const std::span<const float> prob = outputs.at("prob").values<float>();
  ExpectThreeProbabilities(prob);
}

TEST(ModelsTest, TheSignature) {
  const auto predictor = doppio::Predictor::Load(
      {.net = "layer.pbtxt", .init_net = "layer_init.pbtxt"}, {.expected_inputs = {{"x"}}});
  const doppio::TensorSpec& x = predictor.signature().inputs[0];  // float[?, 3]
  EXPECT_EQ(ToString(x), "float[?, 3]");
}

TEST(EmbeddingTest, OneCallPerRequest) {
  const doppio::Predictor predictor = LoadLayer();
  const std::vector<float> features = {1, 2, 3};
  const doppio::TensorMap outputs =
      predictor.Run({{"x", doppio::Tensor::Borrow<float>(features, {1, 3})}});
  const std::span<const float> y = outputs.at("y").values<float>();
  EXPECT_EQ(Copy(y), kRight);
}

TEST(EmbeddingTest, OneWorkspacePerThread) {
  const doppio::Predictor predictor = LoadLayer();
  const std::vector<float> features = {1, 2, 3};
  doppio::Workspace workspace = predictor.NewWorkspace();  // Once per thread.
  workspace.Feed("x", doppio::Tensor::Borrow<float>(features, {1, 3}));
  predictor.Run(workspace);
  const std::span<const float> y = workspace.Fetch("y").values<float>();
  EXPECT_EQ(Copy(y), kRight);
}

TEST(EmbeddingTest, DeadlinesAndObservers) {
  const doppio::Predictor predictor = LoadLayer();
  const doppio::TensorMap inputs = {{"x", doppio::Tensor::From<float>({1, 2, 3}, {1, 3})}};
  std::stop_source client_left;
  doppio::Profiler profiler;
  std::future<doppio::TensorMap> answer = predictor.RunAsync(
      inputs, {.deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1),
               .stop = client_left.get_token(),
               .observer = &profiler});
  EXPECT_EQ(Copy(answer.get().at("y").values<float>()), kRight);
  EXPECT_EQ(profiler.Steps().at(0).type, "FC+Clip");
}

TEST(EmbeddingTest, PlainWorkspace) {
  doppio::Workspace workspace({.pool = std::make_shared<doppio::ThreadPool>(1)});
  workspace.RunNetOnce(doppio::ReadNet("layer_init.pbtxt"));
  workspace.CreateNet(doppio::ReadNet("layer.pbtxt"));
  workspace.Feed("x", doppio::Tensor::From<float>({1, 2, 3}, {1, 3}));
  workspace.RunNet("layer");
  workspace.CreateBlob("b").mutable_tensor().mutable_values<float>()[0] = 2;
  workspace.RunNet("layer");  // With the new bias.
  EXPECT_EQ(Copy(workspace.Fetch("y").values<float>()), std::vector<float>({3, 6}));
}

}  // namespace
