#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

TEST(Int8SpatialBnTest, IsWithinAStepOfTheRealResult) {
  for (const std::string order : {"NCHW", "NHWC"}) {
    for (const int64_t side : {1, 3, 13}) {
      constexpr int64_t kChannels = 5;
      const Shape shape =
          order == "NCHW" ? Shape{2, kChannels, side, side} : Shape{2, side, side, kChannels};
      OpTester tester("Int8SpatialBNRelu");
      tester.Within(1)
          .Arg("order", order)
          .Arg("is_test", 1)
          .Arg("Y_scale", 0.05F)
          .Arg("Y_zero_point", 7)
          .RandomInput<uint8_t>("X", shape, 0, 255, Quantization::PerTensor(0.1F, 100));
      for (const char* name : {"scale", "bias", "mean", "var"})
        tester.RandomInput<float>(name, {kChannels}, 0.5, 2);
      std::vector<uint8_t> y;
      for (const uint8_t code : tester.input("X").values<uint8_t>()) {
        const int64_t c = std::ssize(y) / (order == "NCHW" ? side * side : 1) % kChannels;
        const auto of = [&](const char* name) -> double {
          return tester.input(name).values<float>()[c];
        };
        const double real =
            ((code - 100) * 0.1 - of("mean")) / std::sqrt(of("var")) * of("scale") + of("bias");
        y.push_back(static_cast<uint8_t>(std::clamp(std::rint(real / 0.05) + 7, 7.0, 255.0)));
      }
      tester.Expect<uint8_t>("Y", shape, y, Quantization::PerTensor(0.05F, 7));
    }
  }
}

}  // namespace
}  // namespace doppio
