#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

constexpr int32_t kLong = 300'001;

Tensor Filled(const Shape& shape, float value) {
  return MakeTensor(shape, std::vector<float>(shape.size(), value));
}

TEST(ReduceTest, LongPrefixesDoNotDrift) {
  for (const int64_t lines : {1, 4}) {
    for (const bool front : {false, true}) {
      OpTester(front ? "ReduceFrontMean" : "ReduceBackMean")
          .Within(0, 1e-5)
          .Input("X", Filled(front ? Shape{kLong, lines} : Shape{lines, kLong}, 200.7F))
          .Input<int32_t>("lengths", {lines}, std::vector(lines, kLong - 1))
          .Expect("Y", Filled({lines}, 200.7F));
    }
  }
}

TEST(ReduceTest, ALongSumKeepsAnInfinity) {
  std::vector<float> x(20000, 1);
  x[5] = kInf;
  OpTester("ReduceBackSum")
      .Input<float>("X", {1, 20000}, x)
      .Input<int32_t>("lengths", {1}, {20000})
      .Expect<float>("Y", {1}, {kInf});
}

TEST(NormalizationTest, ALongSoftmaxDoesNotDrift) {
  std::vector<float> x(kLong, -0.3F);
  x[7] = 0;
  const double sum = 1 + (kLong - 1) * std::exp(double{x[0]});
  OpTester("Softmax")
      .Within(0, 1e-5)
      .Input<float>("X", {1, kLong}, x)
      .ExpectEach("Y", [sum](float v) { return static_cast<float>(std::exp(double{v}) / sum); });
}

TEST(NormalizationTest, ConstantRowsGiveExactlyZero) {
  for (const Shape& shape : {Shape{33, 3}, Shape{3, 7}, Shape{2, 300}, Shape{1, 20001}}) {
    OpTester("LayerNorm")
        .Outputs({"Y", "mean", "stddev"})
        .Input("X", Filled(shape, 4321.7F))
        .Expect("Y", Filled(shape, 0))
        .Expect("mean", Filled({shape[0], 1}, 4321.7F));
  }
}

TEST(NormalizationTest, ALargeMeanCostsNoPrecision) {
  // The mean, 2^24 + 1, is not a float.
  OpTester("LayerNorm")
      .Within(1e-5)
      .Outputs({"Y", "mean", "stddev"})
      .Input<float>("X", {1, 2}, {0x1p24F, 0x1p24F + 2})
      .Expect<float>("Y", {1, 2}, {-1, 1});
}

}  // namespace
}  // namespace doppio
