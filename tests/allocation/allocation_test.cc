#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>
#include <tuple>

#include "doppio/detail/random_tensor.h"
#include "doppio/doppio.h"
#include "tests/recurrent_nets.h"

// A program of its own, since it replaces the allocator.

namespace {
std::atomic<int64_t> allocations{0};
}

void* operator new(size_t bytes) {
  ++allocations;
  void* const memory = std::malloc(std::max<size_t>(bytes, 1));
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace doppio {
namespace {

// Goes round the requests until all is settled, and then twice more under watch. Tensors' memory
// does not come from the operator above, but making or growing it shows in MemoryInUse.
void ExpectSettles(const Predictor& predictor, const std::vector<TensorMap>& requests,
                   int rounds_to_settle = 2) {
  Workspace workspace = predictor.NewWorkspace();
  for (int round = 0; round <= rounds_to_settle + 1; ++round) {
    for (const TensorMap& request : requests) {
      const int64_t count = allocations;
      const int64_t bytes = MemoryInUse();
      for (const auto& [name, tensor] : request) workspace.Feed(name, tensor);
      predictor.Run(workspace);
      const int64_t made = allocations - count;
      if (&request == requests.data() && round == 0) {
        EXPECT_GT(made, 0);
      } else if (round >= rounds_to_settle) {
        EXPECT_EQ(made, 0);
        EXPECT_EQ(MemoryInUse(), bytes);
      }
    }
  }
}

PredictorOptions WithThreads(int threads) {
  return {.workspace = {.pool = std::make_shared<ThreadPool>(threads)}};
}

TEST(AllocationTest, RankerAllocatesNothingAlthoughTheBatchSizeChanges) {
  std::vector<TensorMap> requests;
  for (const int64_t batch : {300, 1, 17, 0, 64}) {
    const Tensor ids = RandomTensor({DType::kInt64, {batch * 20}}, 0, 9999);
    const Tensor lengths = RandomTensor({DType::kInt32, {batch}}, 20, 20);
    requests.push_back({{"dense", RandomTensor({DType::kFloat, {batch, 13}}, -1, 1)},
                        {"history_ids", ids},
                        {"history_lengths", lengths},
                        {"item_ids", ids},
                        {"item_lengths", lengths}});
  }
  const std::string folder = DOPPIO_SOURCE_DIR "/examples/service/";
  ExpectSettles(
      Predictor::Load(folder + "ranker_init.pbtxt", folder + "ranker.pbtxt", WithThreads(1)),
      requests);
}

TEST(AllocationTest, QuantizationExampleAllocatesNothing) {
  ExpectSettles(Predictor::Load("", DOPPIO_SOURCE_DIR "/examples/quantize.pbtxt", WithThreads(1)),
                {{}});
}

TEST(AllocationTest, ConvolutionsAllocateNothing) {
  const NetSpec net = ParseNet(R"(
      op { type: "Conv" input: ["x", "w"] output: "a" arg { name: "kernel" i: 3 } }
      op { type: "Relu" input: "a" output: "a" }
      op { type: "MaxPool" input: "a" output: "b" arg { name: "kernel" i: 2 } }
      op { type: "Softmax" input: "b" output: "y" })");
  const BlobMap weights = {{"w", RandomTensor({DType::kFloat, {32, 32, 3, 3}}, -1, 1)}};
  ExpectSettles(Predictor({net, weights}, WithThreads(1)),
                {{{"x", RandomTensor({DType::kFloat, {2, 32, 20, 20}}, -1, 1)}},
                 {{"x", RandomTensor({DType::kFloat, {1, 32, 9, 11}}, -1, 1)}}});
}

TEST(AllocationTest, DataflowExecutorAllocatesNothing) {
  const NetSpec net = ParseNet(R"(
      op { type: "Exp" input: "x" output: "a" }
      op { type: "Sigmoid" input: "x" output: "b" }
      op { type: "Tanh" input: "x" output: "c" })");
  ExpectSettles(Predictor({net, {}}, WithThreads(2)),
                {{{"x", RandomTensor({DType::kFloat, {300000}}, -1, 1)}}});
}

// Nested nets take turns with up to three buffers for a blob, each of which has to grow.
void ExpectControlSettles(const std::string& prototxt) {
  std::vector<TensorMap> requests;
  for (const auto& [size, flag, rounds] :
       {std::tuple(9, true, 3), {500, true, 1}, {70, false, 0}, {0, true, 4}, {300, false, 2}}) {
    requests.push_back({{"x", RandomTensor({DType::kFloat, {size}}, -1, 1)},
                        {"flag", Tensor::From<bool>({flag}, {})},
                        {"rounds", Tensor::From<int64_t>({rounds}, {1})}});
  }
  const NetSpec net = ParseNet(R"(external_input: ["x", "flag", "rounds"] external_output: "y"
                                  op { type: "Negative" input: "x" output: "a" })" +
                               prototxt);
  const BlobMap weights = {{"zero", Tensor::From<int64_t>({0}, {1})},
                           {"fallback", Tensor::From<float>({1, 2}, {2})}};
  ExpectSettles(Predictor({net, weights}, WithThreads(1)), requests, 6);
}

constexpr const char* kUpdateIfFlag = R"(
    op { type: "If" input: "flag" arg { name: "then_net" n {
      op { type: "Exp" input: "a" output: "t" }
      op { type: "Tanh" input: "t" output: "a" } } } })";
constexpr const char* kFinish = R"(op { type: "Relu" input: "a" output: "y" })";

std::string Loop(const std::string& body) {
  return R"(
      op { type: "Copy" input: "zero" output: "i" }
      op { type: "While" input: "go"
           arg { name: "cond_net" n { op { type: "LT" input: ["i", "rounds"] output: "go" } } }
           arg { name: "loop_net" n { op { type: "Iter" input: "i" output: "i" })" +
         body + "} } }";
}

std::string Scoped(const std::string& body) {
  return R"(
      op { type: "CreateScope" output: "scope" }
      op { type: "Do" input: ["a", "flag", "scope"] output: ["a", "scope"]
           arg { name: "inner_blobs" strings: ["a", "flag"] }
           arg { name: "outer_blobs_idx" ints: [0, 1] }
           arg { name: "net" n {)" +
         body + "} } }";
}

TEST(AllocationTest, IfAllocatesNothing) {
  ExpectControlSettles(std::string(kUpdateIfFlag) + kFinish);
  ExpectControlSettles(R"(
      op { type: "If" input: "flag"
           arg { name: "then_net" n { op { type: "Exp" input: "a" output: "y" } } }
           arg { name: "else_net" n { op { type: "Copy" input: "fallback" output: "y" } } } })");
  ExpectControlSettles(R"(
      op { type: "If" input: "flag"
           arg { name: "then_net" n { op { type: "Exp" input: "a" output: "y" } } } })");
}

TEST(AllocationTest, WhileAllocatesNothing) {
  ExpectControlSettles(Loop(R"(op { type: "Add" input: ["a", "x"] output: "t" }
                               op { type: "Softmax" input: "t" output: "a"
                                    arg { name: "axis" i: 0 } })") +
                       kFinish);
  ExpectControlSettles(Loop(kUpdateIfFlag) + kFinish);
  ExpectControlSettles(Loop(R"(op { type: "Copy" input: "a" output: "before" }
                               op { type: "Tanh" input: "before" output: "a" })") +
                       kFinish);
}

TEST(AllocationTest, ONNXWhileAllocatesNothing) {
  ExpectControlSettles(R"(
      op { type: "ONNXWhile" input: ["rounds", "flag", "a"] output: ["a", "all"]
           arg { name: "has_trip_count" i: 1 }
           arg { name: "body" n {
             external_input: ["i", "go", "v"] external_output: ["go", "next", "next"]
             op { type: "Tanh" input: "v" output: "next" } } } }
      op { type: "Concat" input: ["a", "all"] output: ["y", "split"] arg { name: "axis" i: 0 } })");
}

TEST(AllocationTest, RecurrentNetworksAllocateNothing) {
  const std::vector<TensorMap> requests = {SequenceRequest(9, 4, 5), SequenceRequest(2, 1, 5)};
  for (const bool lstm : {false, true}) {
    const TensorMap weights = CellWeights(lstm ? 4 : 3, 5, 8);
    for (const bool fused : {false, true}) {
      PredictorOptions options = WithThreads(1);
      options.outputs = {"h_all", fused ? "h_last" : "i2h"};
      const Model model{ParseNet(lstm ? LstmText(false) : GruText(false)),
                        BlobMap(weights.begin(), weights.end())};
      ExpectSettles(Predictor(model, options), requests);
    }
  }
}

TEST(AllocationTest, DoAllocatesNothing) {
  ExpectControlSettles(Scoped(R"(op { type: "Iter" output: "n" }
                                 op { type: "Exp" input: "a" output: "a" })") +
                       kFinish);
  ExpectControlSettles(Loop(Scoped(kUpdateIfFlag)) + kFinish);
}

}  // namespace
}  // namespace doppio
