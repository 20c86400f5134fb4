#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

OpTester Fill(const char* type, std::vector<int64_t> shape) {
  return OpTester(type).Ints("shape", std::move(shape));
}

TEST(ConstantFillTest, TakesItsTypeFromTheValue) {
  Fill("ConstantFill", {2}).Expect<float>("Y", {2}, {0, 0});
  Fill("ConstantFill", {}).Arg("value", 1.5).Expect<float>("Y", {}, {1.5});
  Fill("ConstantFill", {1}).Arg("value", -7).Expect<int64_t>("Y", {1}, {-7});
  Fill("Float16ConstantFill", {1}).Arg("value", 1).Expect<Half>("Y", {1}, {Half{0x3c00}});
}

TEST(ConstantFillTest, FillsEveryWidthAtAwkwardSizes) {
  for (const int64_t size : kAwkwardSizes) {
    OpTester fill = Fill("ConstantFill", {size}).Arg("value", 77);
    OpTester(fill).Arg("dtype", 6).Expect("Y", {size}, std::vector<uint8_t>(size, 77));
    OpTester(fill).Arg("dtype", 9).Expect("Y", {size}, std::vector<int16_t>(size, 77));
    OpTester(fill).Arg("dtype", 13).Expect("Y", {size}, std::vector<double>(size, 77));
  }
}

TEST(ConstantFillTest, FillsStrings) {
  Fill("ConstantFill", {2})
      .Arg("dtype", 4)
      .Arg("value", "ab")
      .Expect<std::string>("Y", {2}, {"ab", "ab"});
}

TEST(ConstantFillTest, TakesShapeAndValueFromInputs) {
  OpTester("ConstantFill")
      .Arg("dtype", 2)
      .Ints("extra_shape", {2})
      .Input<float>("like", {1}, {0})
      .Input<int32_t>("value", {1}, {9})
      .Expect<int32_t>("Y", {1, 2}, {9, 9});
  OpTester("ConstantFill")
      .Arg("input_as_shape", 1)
      .Input<int64_t>("like", {2}, {2, 1})
      .Expect<float>("Y", {2, 1}, {0, 0});
}

TEST(ConstantFillTest, RejectsContradictions) {
  Fill("ConstantFill", {1}).Input<float>("X", {1}, {0}).ExpectLoadError("not both");
  Fill("ConstantFill", {1}).Ints("extra_shape", {1}).ExpectLoadError("needs an input");
  Fill("ConstantFill", {1}).Arg("dtype", 6).Arg("value", 256).ExpectLoadError("holds 256");
  Fill("ConstantFill", {1}).Arg("dtype", 2).Arg("value", 0.5).ExpectLoadError("holds 0.5");
  Fill("ConstantFill", {-1}).ExpectError("-1");
}

TEST(GivenTensorFillTest, GivesEachType) {
  Fill("GivenTensorFill", {2, 1}).Floats("values", {1, 2}).Expect<float>("Y", {2, 1}, {1, 2});
  Fill("GivenTensorFill", {0, 3}).Expect<float>("Y", {0, 3}, {});
  Fill("GivenTensorFill", {1}).Arg("dtype", 2).Ints("values", {3}).Expect<int32_t>("Y", {1}, {3});
  Fill("GivenTensorDoubleFill", {1}).Floats("values", {0.5}).Expect<double>("Y", {1}, {0.5});
  Fill("GivenTensorBoolFill", {2}).Ints("values", {1, 0}).Expect<bool>("Y", {2}, {true, false});
  Fill("GivenTensorInt16Fill", {1}).Ints("values", {-5}).Expect<int16_t>("Y", {1}, {-5});
  Fill("GivenTensorStringFill", {2})
      .Arg(Argument::Strings("values", {"a", ""}))
      .Expect<std::string>("Y", {2}, {"a", ""});
  Fill("GivenTensorByteStringToUInt8Fill", {2})
      .Arg(Argument::Strings("values", {"\x01\xff"}))
      .Expect<uint8_t>("Y", {2}, {1, 255});
  Fill("Int8GivenTensorFill", {1})
      .Arg("values", "A")
      .Arg("Y_scale", 0.5)
      .Arg("Y_zero_point", 3)
      .Expect<uint8_t>("Y", {1}, {65}, Quantization::PerTensor(0.5, 3));
}

TEST(GivenTensorFillTest, ConvertsIntsToFloats) {
  Fill("GivenTensorFill", {2}).Ints("values", {1, 2}).Expect<float>("Y", {2}, {1, 2});
}

TEST(GivenTensorFillTest, SharesItsArgumentsMemory) {
  const Argument values = Argument::Floats("values", std::vector<float>(6, 1));
  const Tensor output = Fill("GivenTensorFill", {2, 3}).Arg(values).Run()[0];
  EXPECT_EQ(output.bytes().data(), values.floats->bytes().data());
}

TEST(GivenTensorFillTest, RejectsTheWrongCount) {
  Fill("GivenTensorFill", {3}).Floats("values", {1}).ExpectError("needs 3 values but there are 1");
}

template <class T>
OpTester RangeOf(const std::vector<T>& bounds) {
  OpTester range("Range");
  for (size_t i = 0; i < bounds.size(); ++i) range.Input<T>(Text("bound", i), {}, {bounds[i]});
  return range;
}

TEST(RangeTest, CountsUpAndDown) {
  RangeOf<int32_t>({3}).Expect<int32_t>("Y", {3}, {0, 1, 2});
  RangeOf<int32_t>({5, 0, -2}).Expect<int32_t>("Y", {3}, {5, 3, 1});
  RangeOf<float>({1, 2, 0.5}).Expect<float>("Y", {2}, {1, 1.5});
  RangeOf<double>({2, 1}).Expect<double>("Y", {0}, {});
  RangeOf<int64_t>({INT64_MIN, INT64_MAX, INT64_MAX})
      .Expect<int64_t>("Y", {3}, {INT64_MIN, -1, INT64_MAX - 1});
}

TEST(RangeTest, RejectsEndlessRanges) {
  RangeOf<int32_t>({0, 1, 0}).ExpectError("must not be 0");
  RangeOf<float>({kInf}).ExpectError("cannot count");
  RangeOf<float>({kNan}).ExpectError("cannot count");
}

// Checks the first, second and fourth moments, and that neighbours are uncorrelated.
void ExpectMoments(const OpTester& fill, double mean, double variance, double kurtosis) {
  const Tensor output = fill.Run()[0];
  const auto count = static_cast<double>(output.size());
  double first = 0, second = 0, fourth = 0, neighbours = 0, previous = 0;
  for (const float value : output.values<float>()) {
    const double z = (value - mean) / std::sqrt(variance);
    first += z, second += z * z, fourth += z * z * z * z, neighbours += z * previous;
    previous = z;
  }
  const double error = 4 / std::sqrt(count);
  EXPECT_NEAR(first / count, 0, error);
  EXPECT_NEAR(second / count, 1, 1.5 * error);
  EXPECT_NEAR(fourth / count, kurtosis, 10 * error);
  EXPECT_NEAR(neighbours / count, 0, error);
}

TEST(RandomFillTest, FollowsItsDistribution) {
  ExpectMoments(Fill("UniformFill", {100000}).Arg("min", -1).Arg("max", 5), 2, 3, 1.8);
  ExpectMoments(Fill("GaussianFill", {100000}).Arg("mean", 3).Arg("std", 2), 3, 4, 3);
  ExpectMoments(Fill("XavierFill", {500, 20, 10}), 0, 1.0 / 200, 1.8);
  ExpectMoments(Fill("MSRAFill", {500, 20, 10}), 0, 2.0 / 5000, 3);
}

TEST(RandomFillTest, IntegersIncludeBothBounds) {
  const Tensor output = Fill("UniformIntFill", {40000}).Arg("min", -1).Arg("max", 2).Run()[0];
  int64_t total = 0;
  for (int32_t value = -1; value <= 2; ++value) {
    const int64_t count = std::ranges::count(output.values<int32_t>(), value);
    EXPECT_NEAR(static_cast<double>(count), 10000, 400);
    total += count;
  }
  EXPECT_EQ(total, output.size());
}

TEST(RandomFillTest, DependsOnTheSeedAlone) {
  for (const char* type : {"UniformFill", "UniformIntFill", "GaussianFill", "Float16UniformFill"}) {
    const Tensor first = Fill(type, {40001}).Seed(5).Run()[0];
    ForEachSimdTarget([&] { ExpectNear(Fill(type, {40001}).Seed(5).Run(3)[0], first); });
    EXPECT_FALSE(std::ranges::equal(Fill(type, {40001}).Seed(6).Run()[0].bytes(), first.bytes()));
  }
}

TEST(RandomFillTest, TakesBoundsFromInputs) {
  const auto fill = [](float min, float max) {
    return OpTester("UniformFill")
        .Input<float>("like", {2}, {0, 0})
        .Input<float>("min", {}, {min})
        .Input<float>("max", {}, {max});
  };
  fill(3, 3).Expect<float>("Y", {2}, {3, 3});
  fill(3, 2).Expect<float>("Y", {0}, {});
  fill(0, kInf).ExpectError("must be finite");
}

TEST(RandomFillTest, RejectsBadArguments) {
  Fill("UniformFill", {1}).Arg("min", 2).ExpectLoadError("min 2 must not exceed max 1");
  Fill("GaussianFill", {1}).Arg("std", -1).ExpectLoadError("must not be negative");
  Fill("MSRAFill", {4}).ExpectError("axis 1 is out of range");
}

}  // namespace
}  // namespace doppio
