#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

TEST(DiagonalFill, StopsAtTheShorterSide) {
  OpTester("DiagonalFill")
      .Ints("shape", {4, 2})
      .Arg("value", 7)
      .Expect<int64_t>("Y", {4, 2}, {7, 0, 0, 7, 0, 0, 0, 0});
  OpTester("DiagonalFill")
      .Ints("shape", {2, 2, 2})
      .Arg("value", 1.0f)
      .Expect<float>("Y", {2, 2, 2}, {1, 0, 0, 0, 0, 0, 0, 1});
  OpTester("DiagonalFill").Ints("shape", {2, 2, 3}).ExpectError("all equal");
}

TEST(RangeFill, Counts) {
  for (const int64_t size : kAwkwardSizes) {
    std::vector<float> y(size);
    std::iota(y.begin(), y.end(), 0.0f);
    OpTester("RangeFill").Ints("shape", {size}).Expect<float>("Y", {size}, y);
  }
}

}  // namespace
}  // namespace doppio
