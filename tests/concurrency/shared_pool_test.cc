#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <stop_token>
#include <thread>
#include <vector>

#include "doppio/detail/random_tensor.h"
#include "doppio/doppio.h"
#include "doppio/testing/op_tester.h"

// Real operators and nested nets, from several callers on one pool. It needs few families, so that
// it is quick to build with ThreadSanitizer.

namespace doppio {
namespace {

// Three branches, each large enough for its loops to be shared: convolutions, a lookup, and an If
// that holds a While with branches of its own.
constexpr char kNet[] = R"(
  external_output: ["image_out", "bag_out", "state"]
  op { type: "Conv" input: ["image", "filter"] output: "c"
       arg { name: "kernel" i: 3 } arg { name: "pad" i: 1 } }
  op { type: "Relu" input: "c" output: "r" }
  op { type: "Conv" input: ["r", "filter"] output: "image_out" arg { name: "kernel" i: 3 } }
  op { type: "SparseLengthsSum" input: ["w", "ids", "lengths"] output: "bags" }
  op { type: "Sigmoid" input: "bags" output: "bag_out" }
  op { type: "Tanh" input: "x" output: "state" }
  op { type: "Abs" input: "start" output: "count" }
  op { type: "If" input: "deep"
       arg { name: "then_net" n {
         op { type: "While" input: "again"
              arg { name: "cond_net" n { op { type: "LT" input: ["count", "two"] output: "again" } } }
              arg { name: "loop_net" n {
                op { type: "FC" input: ["state", "w", "b"] output: "left" }
                op { type: "MatMul" input: ["state", "w"] output: "right" }
                op { type: "Mul" input: ["left", "right"] output: "state" }
                op { type: "Add" input: ["count", "one"] output: "count" } } } } } }
       arg { name: "else_net" n { op { type: "FC" input: ["x", "w", "b"] output: "state" } } } })";

Tensor Floats(const Shape& shape, uint64_t seed) {
  return RandomTensor({DType::kFloat, shape}, -0.2, 0.2, seed);
}

Predictor ModelOn(int threads) {
  const auto number = [](float value) { return MakeTensor<float>({1}, {value}); };
  return Predictor({ParseNet(kNet),
                    {{"filter", Floats({16, 16, 3, 3}, 1)},
                     {"w", Floats({128, 128}, 2)},
                     {"b", Floats({128}, 3)},
                     {"one", number(1)},
                     {"two", number(2)}}},
                   {.workspace = {.pool = std::make_shared<ThreadPool>(threads)}});
}

TensorMap RequestNumber(int64_t i) {
  const auto seed = static_cast<uint64_t>(10 + i);
  const int64_t rows = 64 + 16 * i;
  return {{"image", Floats({1, 16, 20 + i, 24}, seed)},
          {"ids", RandomTensor({DType::kInt32, {rows * 20}}, 0, 127, seed)},
          {"lengths", RandomTensor({DType::kInt32, {rows}}, 20, 20)},
          {"x", Floats({rows, 128}, seed)},
          {"start", MakeTensor<float>({1}, {0})},
          {"deep", MakeTensor<bool>({1}, {i % 3 != 0})}};
}

TEST(SharedPoolTest, CallersGetTheAnswersOfOneThread) {
  constexpr int kRequests = 4;
  std::vector<TensorMap> requests, answers;
  const Predictor alone = ModelOn(1);
  for (int i = 0; i < kRequests; ++i)
    answers.push_back(alone.Run(requests.emplace_back(RequestNumber(i))));

  for (const int threads : {2, 9}) {
    const Predictor predictor = ModelOn(threads);
    const auto call = [&](int caller) {
      Workspace workspace = predictor.NewWorkspace();
      for (int round = 0; round < 8; ++round) {
        const int i = (round + caller) % kRequests;
        TensorMap got;
        if (caller == 0) got = predictor.Run(requests[i]);
        if (caller == 1) got = predictor.RunAsync(requests[i]).get();
        if (caller == 2) {
          for (const auto& [name, tensor] : requests[i]) workspace.Feed(name, tensor);
          predictor.Run(workspace);
          for (const auto& [name, want] : answers[i]) got[name] = workspace.Fetch(name);
        }
        for (const auto& [name, want] : answers[i]) {
          EXPECT_TRUE(std::ranges::equal(got.at(name).bytes(), want.bytes())) << name;
        }
      }
    };
    std::vector<std::thread> callers;
    for (int caller = 0; caller < 3; ++caller) callers.emplace_back(call, caller);
    for (std::thread& caller : callers) caller.join();
  }
}

TEST(SharedPoolTest, RunThatIsStoppedAfterAnyStepLeavesTheNextOneRight) {
  struct Stopper : Observer {
    void OnStep(const StepEvent& event) override {
      if (event.step == step) source.request_stop();
    }
    int step = 0;
    std::stop_source source;
  };
  const TensorMap request = RequestNumber(1);
  const TensorMap want = ModelOn(1).Run(request);
  const Predictor predictor = ModelOn(4);
  for (int step = 0; step < 4; ++step) {
    Stopper stopper;
    stopper.step = step;
    EXPECT_THROW(predictor.Run(request, {.stop = stopper.source.get_token(), .observer = &stopper}),
                 Cancelled);
    const TensorMap got = predictor.Run(request);
    for (const auto& [name, tensor] : want) {
      EXPECT_TRUE(std::ranges::equal(got.at(name).bytes(), tensor.bytes())) << name;
    }
  }
}

}  // namespace
}  // namespace doppio
