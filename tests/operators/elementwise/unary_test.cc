#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

// Floats of every sign and exponent, many more of ordinary size, and the special ones.
Tensor AllKindsOfFloats() {
  std::vector<float> values = {0, -0.0f, 1, -1, kInf, -kInf, kNan, 88.7f, 88.8f, -103, -104.5f};
  for (uint64_t bits = 1; bits < uint64_t{1} << 32; bits += 2'000'003) {
    const auto value = std::bit_cast<float>(static_cast<uint32_t>(bits));
    if (!std::isnan(value)) values.push_back(value);
  }
  for (int i = -1000; i <= 1000; ++i) values.push_back(static_cast<float>(i) * 0.0137f);
  return MakeTensor({std::ssize(values)}, values);
}

// Rounds as IEEE 754 does, also where a cast would be undefined.
float Narrowed(double x) {
  if (std::abs(x) >= 0x1.ffffffp127) return x < 0 ? -kInf : kInf;
  return static_cast<float>(x);
}

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double Softplus(double x) { return x > 40 ? x : std::log1p(std::exp(x)); }

struct Definition {
  const char* type;
  double (*reference)(double x);
  double absolute = 3e-45;
};

// For the functions that may give 0 in place of a subnormal number.
constexpr double kFlushed = 3e-38;

TEST(UnaryTest, EachFunctionMatchesItsDefinitionOnAllKindsOfFloats) {
  const Definition definitions[] = {
      {"Abs", [](double x) { return std::abs(x); }},
      {"Acos", [](double x) { return std::acos(x); }},
      {"Asin", [](double x) { return std::asin(x); }, kFlushed},
      {"Atan", [](double x) { return std::atan(x); }, kFlushed},
      {"Cbrt", [](double x) { return std::cbrt(x); }},
      {"Ceil", [](double x) { return std::ceil(x); }},
      {"Cos", [](double x) { return std::cos(x); }, 1e-9},
      {"Cosh", [](double x) { return std::cosh(x); }},
      {"Elu", [](double x) { return x < 0 ? std::expm1(x) : x; }, kFlushed},
      {"Erf", [](double x) { return std::erf(x); }, kFlushed},
      {"Exp", [](double x) { return std::exp(x); }, kFlushed},
      {"Floor", [](double x) { return std::floor(x); }},
      {"Gelu", [](double x) { return x * (1 + std::erf(x / std::sqrt(2.0))) / 2; }, 4e-7},
      {"HardSigmoid", [](double x) { return std::clamp(0.2 * x + 0.5, 0.0, 1.0); }, 1e-7},
      {"LeakyRelu", [](double x) { return x < 0 ? 0.01 * x : x; }},
      {"Log", [](double x) { return std::log(x); }},
      {"Log1p", [](double x) { return std::log1p(x); }, kFlushed},
      {"Mish", [](double x) { return x * std::tanh(Softplus(x)); }, 100 * kFlushed},
      {"Negative", [](double x) { return -x; }},
      {"Reciprocal", [](double x) { return 1 / x; }},
      {"Relu", [](double x) { return x < 0 ? 0 : x; }},
      {"ReluN", [](double x) { return std::clamp(x, 0.0, 6.0); }},
      {"Rsqrt", [](double x) { return 1 / std::sqrt(x); }},
      {"Selu", [](double x) { return 1.05070099 * (x < 0 ? 1.67326324 * std::expm1(x) : x); },
       kFlushed},
      {"Sigmoid", Sigmoid, kFlushed},
      {"Sign", [](double x) { return x < 0   ? -1.0
                                     : x > 0 ? 1.0
                                             : 0.0; }},
      {"Sin", [](double x) { return std::sin(x); }, 1e-9},
      {"Sinh", [](double x) { return std::sinh(x); }, kFlushed},
      {"Softplus", Softplus, kFlushed},
      {"Softsign", [](double x) { return x / (1 + std::abs(x)); }},
      {"Sqr", [](double x) { return x * x; }},
      {"Sqrt", [](double x) { return std::sqrt(x); }},
      {"Swish", [](double x) { return x * Sigmoid(x); }, 100 * kFlushed},
      // MinGW's tan reduces large arguments with too few bits of pi.
      {"Tan", [](double x) { return std::sin(x) / std::cos(x); }, 1e-9},
      {"Tanh", [](double x) { return std::tanh(x); }, kFlushed},
      {"ThresholdedRelu", [](double x) { return x > 1 ? x : 0; }},
  };
  const Tensor x = AllKindsOfFloats();
  for (const Definition& definition : definitions) {
    SCOPED_TRACE(definition.type);
    OpTester(definition.type)
        .Within(definition.absolute, 5e-7)
        .Input("X", x)
        .ExpectEach("Y", [&](float value) { return Narrowed(definition.reference(value)); });
  }
}

TEST(UnaryTest, HandlesAwkwardSizes) {
  for (const int64_t size : kAwkwardSizes) {
    OpTester("Scale")
        .Arg("scale", 3.0f)
        .RandomInput<float>("X", {size}, -9, 9)
        .ExpectEach("Y", [](float x) { return 3 * x; });
    OpTester("Cube")
        .RandomInput<int64_t>("X", {size}, -999, 999)
        .ExpectEach<int64_t>("Y", [](int64_t x) { return x * x * x; });
    OpTester("Not").RandomInput<bool>("X", {size}, 0, 1).ExpectEach<bool>("Y", std::logical_not());
  }
}

TEST(UnaryTest, ReadsEachArgument) {
  const auto on = [](const char* type) {
    OpTester tester(type);
    return tester.Within(1e-6).Input<float>("X", {2}, {-1, 2});
  };
  on("LeakyRelu").Arg("alpha", 0.5f).Expect<float>("Y", {2}, {-0.5f, 2});
  on("Elu").Arg("alpha", 2.0f).Expect<float>("Y", {2}, {-1.2642411f, 2});
  on("Selu").Arg("alpha", 1.0f).Arg("scale", 2.0f).Expect<float>("Y", {2}, {-1.2642411f, 4});
  on("HardSigmoid").Arg("alpha", 0.1f).Arg("beta", 0.3f).Expect<float>("Y", {2}, {0.2f, 0.5f});
  on("ReluN").Arg("n", 1.0f).Expect<float>("Y", {2}, {0, 1});
  on("Gelu").Arg("fast_gelu", 1).Expect<float>("Y", {2}, {-0.158808f, 1.9545977f});
  on("Logit").Arg("eps", 0.25f).Expect<float>("Y", {2}, {-1.0986123f, 1.0986123f});
  on("Logit").Arg("eps", 0.5f).ExpectLoadError("eps must lie between 0 and 0.5");
  on("ReluN").Arg("n", 0.0f).ExpectLoadError("n must be positive");
}

TEST(UnaryTest, NegatingTheLeastIntegerWrapsAround) {
  OpTester("Negative")
      .Input<int32_t>("X", {2}, {INT32_MIN, 5})
      .Expect<int32_t>("Y", {2}, {INT32_MIN, -5});
}

TEST(PowTest, MatchesTheCLibraryForEachKindOfExponent) {
  const Tensor x = AllKindsOfFloats();
  for (const float exponent :
       {0.0f, 1.0f, 2.0f, 3.0f, 4.0f, -1.0f, -3.0f, 0.75f, -2.2f, 9.5f, 3e7f, kInf, kNan}) {
    SCOPED_TRACE(exponent);
    OpTester("Pow")
        .Arg("exponent", exponent)
        .Within(kFlushed, 1e-6)
        .Input("X", x)
        .ExpectEach("Y",
                    [&](float base) { return Narrowed(std::pow(double{base}, double{exponent})); });
  }
  OpTester("Pow").Arg("exponent", 0.5f).Input<float>("X", {1}, {9}).Expect<float>("Y", {1}, {3});
  OpTester("Pow").Arg("exponent", -0.5f).Input<float>("X", {}, {4}).Expect<float>("Y", {}, {0.5f});
  OpTester("Pow").Input<float>("X", {1}, {9}).ExpectLoadError("the exponent must be given");
}

// The values grow, so that each way of computing the remainder gets some before the next takes
// over.
template <class T>
void ExpectRemainders(int64_t divisor, bool follow) {
  std::vector<T> values;
  for (T i = -20; i <= 20; ++i) values.push_back(i);
  for (int bit = 5; bit < std::numeric_limits<T>::digits; ++bit) {
    const T power = T{1} << bit, ones = power - 1 + power;
    values.insert(values.end(), {power, -power, power + 1, -power - 1, ones, -ones, 1, -1});
  }
  values.insert(values.end(), 9, std::numeric_limits<T>::min());
  OpTester("Mod")
      .Arg("divisor", divisor)
      .Arg("sign_follow_divisor", follow)
      .Input("X", {std::ssize(values)}, values)
      .template ExpectEach<T>("Y", [&](int64_t x) {
        const int64_t rest = divisor == -1 ? 0 : x % divisor;
        return static_cast<T>(follow && rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor
                                                                                 : rest);
      });
}

TEST(ModTest, MatchesTheRemainderForEitherSign) {
  constexpr int64_t kDivisors[] = {
      1,         -1,       2, 7, -7, 1'000'003, INT32_MAX, INT32_MIN, (int64_t{1} << 51) - 1,
      INT64_MAX, INT64_MIN};
  for (const int64_t divisor : kDivisors) {
    for (const bool follow : {false, true}) {
      ExpectRemainders<int32_t>(divisor, follow);
      ExpectRemainders<int64_t>(divisor, follow);
    }
  }
  OpTester("Mod").Arg("divisor", 3).Input<int32_t>("X", {1}, {-7}).Expect<int32_t>("Y", {1}, {-1});
  OpTester("Mod").Arg("divisor", 0).ExpectLoadError("divisor must not be 0");
}

// Values that every type holds, but bool.
Tensor SmallNumbers(DType dtype, bool as_truth) {
  Tensor tensor(dtype, {101});
  DispatchNumeric(dtype, [&]<class T>(T) {
    int i = 0;
    for (T& element : tensor.mutable_values<T>()) {
      const int value = as_truth ? std::min(i++ % 7 * 20, 1) : i++ % 7 * 20;
      if constexpr (std::is_same_v<T, Half>) {
        element = ToHalf(static_cast<float>(value));
      } else {
        element = static_cast<T>(value);
      }
    }
  });
  return tensor;
}

TEST(CastTest, ConvertsBetweenAllNumericTypes) {
  const DType dtypes[] = {DType::kFloat, DType::kDouble, DType::kHalf,  DType::kBool,
                          DType::kInt8,  DType::kUint8,  DType::kInt16, DType::kUint16,
                          DType::kInt32, DType::kInt64};
  for (const DType from : dtypes) {
    for (const DType to : dtypes) {
      SCOPED_TRACE(Text(from, " to ", to));
      OpTester("Cast")
          .Arg("to", static_cast<int>(to))
          .Input("X", SmallNumbers(from, false))
          .Expect("Y", SmallNumbers(to, from == DType::kBool));
    }
  }
}

template <class To, class From>
void ExpectCast(const std::vector<From>& x, const std::vector<To>& y) {
  const Shape shape{std::ssize(x)};
  OpTester("Cast").Arg("to", ToString(DTypeOf<To>())).Input("X", shape, x).Expect("Y", shape, y);
}

TEST(CastTest, TruncatesAndSaturatesFloatsAndWrapsIntegers) {
  ExpectCast<int32_t, float>({-1.9f, 3e9f, -kInf, kNan}, {-1, INT32_MAX, INT32_MIN, 0});
  ExpectCast<int32_t, double>({-1.9, 3e9, -kInf, kNan}, {-1, INT32_MAX, INT32_MIN, 0});
  ExpectCast<int64_t, float>({-1.9f, 1e-30f, 3e9f, kInf, -1e30f, kNan},
                             {-1, 0, 3'000'000'000, INT64_MAX, INT64_MIN, 0});
  ExpectCast<uint8_t, float>({-1.5f, 300, 3e9f, -3e9f, kNan}, {255, 44, 255, 0, 0});
  ExpectCast<float, int64_t>({-(int64_t{1} << 51), (1 << 24) + 3, -3},
                             {-0x1p51f, 0x1.000004p24f, -3});
  ExpectCast<int16_t, int64_t>({-3, 0x123458000}, {-3, INT16_MIN});
  ExpectCast<double, int8_t>({-128, 127}, {-128, 127});
  ExpectCast<bool, float>({-0.0f, 0.1f, kNan}, {false, true, true});
  ExpectCast<bool, int64_t>({int64_t{1} << 32, 0}, {true, false});
  OpTester("Cast").Arg("to", "string").ExpectLoadError("to must be a numeric type");
}

TEST(CastTest, RoundsALargeIntegerOnlyOnce) {
  constexpr int64_t kJustPastATie = (int64_t{1} << 60) + (int64_t{1} << 36) + 1;
  ExpectCast<float, int64_t>({kJustPastATie, -kJustPastATie, INT64_MIN, INT64_MAX, -3},
                             {0x1.000002p60f, -0x1.000002p60f, -0x1p63f, 0x1p63f, -3});
}

TEST(FloatToHalfTest, OverflowsToInfinityUnlessItClips) {
  OpTester tester("FloatToHalf");
  tester.Input<float>("X", {2}, {0.3f, -1e6f});
  OpTester(tester).Expect<Half>("Y", {2}, {Half{0x34cd}, Half{0xfc00}});
  OpTester(tester).Arg("clip", 1).Expect<Half>("Y", {2}, {Half{0x34cd}, Half{0xfbff}});
  OpTester("HalfToFloat").Input<Half>("X", {1}, {Half{1}}).Expect<float>("Y", {1}, {0x1p-24f});
}

TEST(IsNanTest, GivesBytes) {
  OpTester("IsNaN").Input<float>("X", {3}, {kInf, kNan, 0}).Expect<uint8_t>("Y", {3}, {0, 1, 0});
}

TEST(NanCheckTest, PassesFiniteValuesAndNamesTheFirstOther) {
  for (const int64_t size : {1, 16, 17, 70001}) {
    Tensor x = RandomTensor({DType::kFloat, {size}}, -1e38, 1e38);
    OpTester("NanCheck").Input("X", x).Expect("Y", x);
    for (const float bad : {kNan, -kInf}) {
      x.mutable_values<float>().back() = bad;
      OpTester("NanCheck").Input("X", x).ExpectError(Text("its element ", size - 1));
      OpTester("EnforceFinite").Input("X", x).ExpectError("\"X\" must be finite");
    }
  }
}

TEST(PrintTest, WritesTheFirstValuesToStandardError) {
  testing::internal::CaptureStderr();
  OpTester("Print").Arg("limit", 2).Input<int8_t>("X", {3}, {1, -2, 3}).Run();
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "X: int8[3] 1, -2, ...\n");
  OpTester("Print").Arg("to_file", 1).ExpectLoadError("to_file is not supported");
}

}  // namespace
}  // namespace doppio
