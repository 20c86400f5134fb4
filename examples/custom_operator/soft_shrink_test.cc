#include <gtest/gtest.h>

#include "doppio/testing/op_tester.h"

namespace {

using doppio::OpTester;

TEST(SoftShrinkTest, MovesTowardsZeroAndStopsThere) {
  OpTester("SoftShrink")
      .Input<float>("X", {2, 2}, {-2, -0.25, 0.5, 3})
      .Expect<float>("Y", {2, 2}, {-1.5, 0, 0, 2.5});
}

TEST(SoftShrinkTest, WritesEveryElementAtAwkwardSizes) {
  for (const int64_t size : doppio::kAwkwardSizes) {
    OpTester("SoftShrink")
        .Arg("threshold", 1.0f)
        .RandomInput<float>("X", {size}, 1, 9)
        .ExpectEach("Y", [](float x) { return x - 1; });
  }
}

TEST(SoftShrinkTest, RejectsNegativeThreshold) {
  OpTester("SoftShrink").Arg("threshold", -1.0f).ExpectLoadError("at least 0, got -1");
}

}  // namespace
