#include "core/threads/cancellation.h"

#include <gtest/gtest.h>

#include <memory>
#include <stop_token>

#include "doppio/detail/random_tensor.h"
#include "doppio/doppio.h"

namespace doppio {
namespace {

// The run itself has no deadline, and so checks nothing. Only a kernel's own polls can notice the
// cancellation around it.
void ExpectPolls(const char* net, const TensorMap& inputs) {
  SCOPED_TRACE(net);
  const Predictor predictor({ParseNet(net), {}},
                            {.workspace = {.pool = std::make_shared<ThreadPool>(1)}});
  std::stop_source source;
  const std::stop_token token = source.get_token();
  const Cancellation cancellation{.stop = &token};
  const CancellationScope scope(cancellation);
  predictor.Run(inputs);
  source.request_stop();
  EXPECT_THROW(predictor.Run(inputs), Cancelled);
}

Tensor Floats(const Shape& shape) { return RandomTensor({DType::kFloat, shape}, -1, 1); }

TEST(CancellationTest, KernelsNoticeItWithinOneLongRow) {
  ExpectPolls(R"(op { type: "TopK" input: "x" output: ["y", "at"] arg { name: "k" i: 4000 } })",
              {{"x", Floats({1, 8000})}});
  ExpectPolls(R"(op { type: "TopK" input: "x" output: ["y", "at"] arg { name: "k" i: 1 } })",
              {{"x", Floats({1, 80'000})}});
  ExpectPolls(R"(op { type: "SparseLengthsSum" input: ["table", "ids", "n"] output: "y" })",
              {{"table", Floats({10, 16})},
               {"ids", RandomTensor({DType::kInt32, {9000}}, 0, 9)},
               {"n", RandomTensor({DType::kInt32, {1}}, 9000, 9000)}});
  ExpectPolls(R"(op { type: "MaxPool" input: "x" output: "y" arg { name: "kernel" i: 2000 } })",
              {{"x", Floats({1, 1, 4000})}});
  ExpectPolls(R"(op { type: "AveragePool" input: "x" output: "y" arg { name: "kernel" i: 100 }
                      arg { name: "order" s: "NHWC" } })",
              {{"x", Floats({1, 200, 8})}});
}

}  // namespace
}  // namespace doppio
