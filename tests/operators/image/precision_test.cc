#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

Tensor Filled(const Shape& shape, float value) {
  return MakeTensor(shape, std::vector<float>(shape.size(), value));
}

TEST(PoolTest, LargeWindowsDoNotDrift) {
  struct Case {
    const char* order;
    Shape x;
    std::vector<int64_t> kernels;
    Shape y;
  };
  for (const Case& c : {Case{"NHWC", {1, 300, 300, 2}, {300, 300}, {1, 1, 1, 2}},
                        {"NHWC", {1, 2, 5000, 17}, {2, 4999}, {1, 1, 2, 17}},
                        {"NHWC", {1, 40, 40, 40, 2}, {40, 40, 40}, {1, 1, 1, 1, 2}},
                        {"NCHW", {1, 1, 1000, 1000}, {1000, 1000}, {1, 1, 1, 1}},
                        {"NCHW", {1, 1, 50000, 3}, {50000, 2}, {1, 1, 1, 2}},
                        {"NCHW", {1, 1, 2, 50000}, {1, 49999}, {1, 1, 2, 2}}}) {
    SCOPED_TRACE(Text(c.order, " ", c.x));
    OpTester("AveragePool")
        .Within(0, 2e-5)
        .Arg("order", c.order)
        .Ints("kernels", c.kernels)
        .Input("X", Filled(c.x, 200.7F))
        .Expect("Y", Filled(c.y, 200.7F));
  }
}

TEST(NormalizationTest, ConstantGroupsGiveExactlyTheBias) {
  for (const char* order : {"NCHW", "NHWC"}) {
    for (const Shape& shape : {Shape{2, 6, 6, 6}, Shape{1, 6, 700, 6}}) {
      OpTester("GroupNorm")
          .Arg("order", order)
          .Arg("group", 2)
          .Input("X", Filled(shape, 4321.7F))
          .Input("scale", Filled({6}, 3))
          .Input("bias", Filled({6}, 0.25F))
          .Expect("Y", Filled(shape, 0.25F));
    }
  }
}

TEST(NormalizationTest, ALargeMeanCostsNoPrecision) {
  // The mean, 2^24 + 1, is not a float.
  OpTester("InstanceNorm")
      .Within(1e-5)
      .Input<float>("X", {1, 1, 1, 2}, {0x1p24F, 0x1p24F + 2})
      .Input("scale", Filled({1}, 1))
      .Input("bias", Filled({1}, 0))
      .Expect<float>("Y", {1, 1, 1, 2}, {-1, 1});
}

}  // namespace
}  // namespace doppio
