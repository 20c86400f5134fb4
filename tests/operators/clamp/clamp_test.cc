#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "doppio/graph.h"
#include "doppio/net_file.h"
#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

TEST(HardTanhTest, DefaultsToUnitRangeAndKeepsShape) {
  OpTester("HardTanh")
      .Input<float>("X", {2, 2}, {-3, -1, 0.5, 7})
      .Expect<float>("Y", {2, 2}, {-1, -1, 0.5, 1});
}

TEST(HardTanhTest, MatchesReferenceAtAwkwardSizes) {
  for (const int64_t size : kAwkwardSizes) {
    OpTester("HardTanh")
        .Arg("min_val", 0.0f)
        .Arg("max_val", 6.0f)
        .RandomInput<float>("X", {size}, -9, 9)
        .ExpectEach("Y", [](float x) { return std::clamp(x, 0.0f, 6.0f); });
  }
}

TEST(HardTanhTest, TruncatesAndSaturatesBoundsForIntegers) {
  OpTester("HardTanh")
      .Arg("min_val", -2.9f)
      .Arg("max_val", 1e20f)
      .Input<int8_t>("X", {3}, {-128, -2, 127})
      .Expect<int8_t>("Y", {3}, {-2, -2, 127});
  OpTester("HardTanh").Input<uint8_t>("X", {2}, {0, 200}).Expect<uint8_t>("Y", {2}, {0, 1});
}

TEST(HardTanhTest, RejectsReversedBounds) {
  OpTester("HardTanh").Arg("min_val", 2.0f).ExpectLoadError("min_val 2 must not exceed max_val 1");
}

TEST(ClipTest, KeepsNanAndMakesInfinitiesFinite) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  OpTester("Clip")
      .Input<float>("X", {3}, {-kInf, kNan, kInf})
      .Expect<float>("Y", {3}, {-kLargest, kNan, kLargest});
}

TEST(ClipTest, UpperBoundWinsWhenBoundsCross) {
  OpTester("Clip")
      .Arg("min", 1)
      .Arg("max", 0)
      .Input<float>("X", {3}, {-5, 0.5, 5})
      .Expect<float>("Y", {3}, {0, 0, 0});
}

TEST(ClipTest, CrossedBoundsAreWorthANote) {
  std::vector<Problem> problems;
  const Graph graph(ParseNet("op { type: 'Clip' input: 'x' output: 'y' "
                             "arg { name: 'min' f: 1 } arg { name: 'max' f: 0 } }"),
                    {.problems = &problems});
  ASSERT_EQ(problems.size(), 1U);
  EXPECT_EQ(problems[0].kind, Problem::Kind::kNote);
  EXPECT_NE(problems[0].message.find("min 1 exceeds max 0"), std::string::npos);
}

TEST(ClipTest, SuggestsMisspeltArgumentAndNamesBlobOfWrongType) {
  OpTester("Clip").Arg("mxa", 1.0f).Input<float>("X", {}, {1}).ExpectError("\"max\"");
  OpTester("Clip").Input<double>("weights", {1}, {1}).ExpectError("weights");
}

TEST(ClampTest, SkipsMissingBoundAndSpreadsNanBound) {
  OpTester("Clamp")
      .Arg("min", 0)
      .Input<double>("X", {3}, {-kInf, kNan, kInf})
      .Expect<double>("Y", {3}, {0, kNan, kInf});
  OpTester("Clamp")
      .Arg("max", kNan)
      .Input<float>("X", {2}, {1, 2})
      .Expect<float>("Y", {2}, {kNan, kNan});
  OpTester("Clamp").Arg("max", kNan).Input<int32_t>("X", {1}, {1}).ExpectError("a bound is NaN");
}

TEST(ClampTest, KeepsAllBitsOfIntegerBounds) {
  constexpr int64_t kBound = (int64_t{1} << 60) + 1;
  OpTester("Clamp")
      .Arg("max", kBound)
      .Input<int64_t>("X", {2}, {kBound - 1, kBound + 1})
      .Expect<int64_t>("Y", {2}, {kBound - 1, kBound});
}

template <class T>
void ExpectClampsIntegers() {
  OpTester("Clamp")
      .Arg("min", 20)
      .Arg("max", 90)
      .RandomInput<T>("X", {131}, std::is_signed_v<T> ? -128 : 0, std::is_signed_v<T> ? 127 : 255)
      .template ExpectEach<T>("Y", [](T x) { return std::clamp<T>(x, 20, 90); });
}

TEST(ClampTest, TakesEveryIntegerType) {
  ExpectClampsIntegers<uint8_t>();
  ExpectClampsIntegers<int8_t>();
  ExpectClampsIntegers<uint16_t>();
  ExpectClampsIntegers<int16_t>();
  ExpectClampsIntegers<int32_t>();
  ExpectClampsIntegers<int64_t>();
}

TEST(ClampTest, OrdersEveryFloat16) {
  std::vector<Half> all;
  for (int bits = 0; bits < 65536; ++bits) all.push_back({static_cast<uint16_t>(bits)});
  OpTester("Clamp")
      .Arg("min", -0.3f)
      .Arg("max", 1000.1f)
      .Input<Half>("X", {65536}, all)
      .ExpectEach<Half>("Y", [](Half x) { return ToHalf(std::clamp(ToFloat(x), -0.3f, 1000.1f)); });
}

TEST(ClampTest, QuantizesBoundsAndKeepsQuantization) {
  const Quantization q = Quantization::PerTensor(0.5f, 100);
  OpTester("Clamp")
      .Arg("min", -1.25f)  // A tie, which goes to the even step.
      .Arg("max", kInf)
      .Input<uint8_t>("X", {3}, {0, 99, 255}, q)
      .Expect<uint8_t>("Y", {3}, {98, 99, 255}, q);
}

TEST(ClampTest, GivesEachChannelItsOwnBounds) {
  const Shape shape{5, 7, 70, 3};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    std::vector<float> scales;
    std::vector<int32_t> zero_points;
    for (int c = 0; c < shape[axis]; ++c) {
      scales.push_back(std::ldexp(1.0f, -(c % 5)));
      zero_points.push_back(c - 30);
    }
    const auto q = Quantization::PerChannel(scales, zero_points, axis);
    OpTester tester("HardTanh");
    tester.RandomInput<int16_t>("X", shape, -70, 70, q);
    std::vector<int16_t> want;
    for (const int16_t x : tester.input("X").values<int16_t>()) {
      const auto c = static_cast<int>(std::ssize(want) / shape.ProductFrom(axis + 1) % shape[axis]);
      const int steps = 1 << (c % 5);
      want.push_back(static_cast<int16_t>(std::clamp<int>(x, c - 30 - steps, c - 30 + steps)));
    }
    tester.Expect<int16_t>("Y", shape, want, q);
  }
}

TEST(ClampTest, StreamsOutputsLargerThanTheCache) {
  OpTester tester("HardTanh");
  const Tensor y = tester.RandomInput<double>("X", {1'600'003}, -2, 2).Run(2)[0];
  const std::span<const double> x = tester.input("X").values<double>();
  EXPECT_TRUE(std::ranges::equal(y.values<double>(), x, {}, {},
                                 [](double v) { return std::clamp(v, -1.0, 1.0); }));
}

}  // namespace
}  // namespace doppio
