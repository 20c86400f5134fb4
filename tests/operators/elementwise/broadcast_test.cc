// The elementwise operators of several inputs.

#include <gtest/gtest.h>

#include <cmath>
#include <functional>

#include "doppio/testing/op_tester.h"
#include "tests/operators/shape/dice.h"

namespace doppio {
namespace {

// x's values for each element of `shape`, with their last axes aligned.
template <class T>
std::vector<T> Spread(const Tensor& x, const Shape& shape) {
  const T* const values = x.values<T>().data();
  const int64_t *const dims = shape.begin(), *const own = x.shape().begin();
  const int rank = shape.rank(), missing = rank - x.rank();
  std::vector<T> spread;
  for (int64_t i = 0, size = shape.size(); i < size; ++i) {
    int64_t source = 0, stride = 1, rest = i;
    for (int axis = rank - 1; axis >= missing; rest /= dims[axis--]) {
      source += rest % own[axis - missing] * stride;
      stride *= own[axis - missing];
    }
    spread.push_back(values[source]);
  }
  return spread;
}

template <class T, class F>
void ExpectBinary(const char* type, const Shape& a, const Shape& b, const Shape& shape, F f) {
  SCOPED_TRACE(Text(type, " of ", DTypeOf<T>(), a, " and ", b));
  OpTester tester(type);
  tester.RandomInput<T>("A", a, -50, 50).template RandomInput<T>("B", b, 1, 9);
  const std::vector<T> x = Spread<T>(tester.input("A"), shape);
  const std::vector<T> y = Spread<T>(tester.input("B"), shape);
  std::vector<decltype(f(T{}, T{}))> want;
  for (size_t i = 0; i < x.size(); ++i) want.push_back(f(x[i], y[i]));
  tester.Expect("C", shape, want);
}

TEST(BroadcastTest, MatchesReferenceOnRandomShapes) {
  Dice dice;
  for (int trial = 0; trial < 150; ++trial) {
    const Shape shape = dice.AnyShape(trial % 10 == 0 ? 60000 : 6000);
    Shape a = shape, b = shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const int64_t choice = dice.Below(4);
      if (choice < 3) (choice == 0 ? a : b)[axis] = 1;
    }
    while (b.rank() > 0 && b[0] == 1) b = b.Slice(1, b.rank());
    if (trial % 3 == 0) {
      ExpectBinary<int64_t>("GT", a, b, shape, std::greater());
    } else {
      ExpectBinary<float>("Sub", a, b, shape, std::minus());
    }
  }
}

TEST(BroadcastTest, HandlesRowsAroundATileAndEmptyTensors) {
  for (const int64_t width : {0, 1, 3, 49, 511, 513, 1024, 1025, 2500}) {
    const Shape shape{2, 9, width};
    for (const Shape& b : {Shape{width}, Shape{9, 1}, Shape{2, 1, width}, Shape{}}) {
      ExpectBinary<float>("Sub", shape, b, shape, std::minus());
    }
  }
}

template <class T>
void ExpectEachOperation(const Shape& b) {
  const Shape a{17, 37};
  ExpectBinary<T>("Add", a, b, a, std::plus());
  ExpectBinary<T>("Sub", a, b, a, std::minus());
  ExpectBinary<T>("Mul", a, b, a, std::multiplies());
  ExpectBinary<T>("Div", a, b, a, std::divides());
  const std::pair<const char*, bool (*)(T, T)> comparisons[] = {
      {"EQ", [](T x, T y) { return x == y; }}, {"NE", [](T x, T y) { return x != y; }},
      {"LT", [](T x, T y) { return x < y; }},  {"LE", [](T x, T y) { return x <= y; }},
      {"GT", [](T x, T y) { return x > y; }},  {"GE", [](T x, T y) { return x >= y; }}};
  for (const auto& [type, f] : comparisons) ExpectBinary<T>(type, a, b, a, f);
}

TEST(BinaryTest, EachOperationMatchesReferenceInEachType) {
  ExpectEachOperation<float>({17, 1});
  ExpectEachOperation<float>({37});
  ExpectEachOperation<double>({37});
  ExpectEachOperation<int32_t>({17, 1});
  ExpectEachOperation<int64_t>({37});
}

TEST(BinaryTest, ComparesNanAsUnordered) {
  for (const std::string type : {"EQ", "NE", "LT", "LE", "GT", "GE"}) {
    OpTester(type)
        .Input<float>("A", {2}, {kNan, 1})
        .Input<float>("B", {}, {kNan})
        .Expect<bool>("C", {2}, {type == "NE", type == "NE"});
  }
}

TEST(BinaryTest, CombinesTruthValuesAndBits) {
  const auto on = [](const char* type) {
    OpTester tester(type);
    return tester.Input<bool>("A", {2, 1}, {false, true}).Input<bool>("B", {2}, {false, true});
  };
  on("And").Expect<bool>("C", {2, 2}, {false, false, false, true});
  on("Or").Expect<bool>("C", {2, 2}, {false, true, true, true});
  on("Xor").Expect<bool>("C", {2, 2}, {false, true, true, false});
  on("EQ").Expect<bool>("C", {2, 2}, {true, false, false, true});
  ExpectBinary<int16_t>("BitwiseAnd", {40}, {40}, {40}, std::bit_and<int16_t>());
  ExpectBinary<int32_t>("BitwiseOr", {40}, {40}, {40}, std::bit_or());
  ExpectBinary<int64_t>("BitwiseXor", {40}, {40}, {40}, std::bit_xor());
}

TEST(BinaryTest, AlignsAtAnAxisWithBroadcastSet) {
  OpTester tester("Add");
  tester.Arg("broadcast", 1).Input<float>("A", {2, 3}, {1, 2, 3, 4, 5, 6});
  tester.Input<float>("B", {2}, {10, 20});
  const std::vector<float> want = {11, 12, 13, 24, 25, 26};
  OpTester(tester).Arg("axis", 0).Expect("C", {2, 3}, want);
  OpTester(tester).Arg("axis_str", "N").Expect("C", {2, 3}, want);
  OpTester(tester).ExpectError("must match the first from axis 1");
  OpTester(tester).Arg("axis", 2).ExpectError("must match the first from axis 2");
  OpTester(tester).Arg("axis_str", "Q").ExpectLoadError("must be a letter of \"NCHW\"");
}

TEST(BinaryTest, NamesBothInputsWhenTheyDoNotFit) {
  OpTester tester("Add");
  tester.Input<float>("a", {3}, {1, 2, 3});
  OpTester(tester)
      .Input<float>("b", {2}, {1, 2})
      .ExpectError(R"("a" is float[3] and "b" is float[2])");
  OpTester(tester)
      .Input<int32_t>("b", {}, {1})
      .ExpectError(R"("a" is float[3] and "b" is int32[])");
}

TEST(DivTest, RefusesAnIntegerZeroAndWrapsTheOneOverflow) {
  std::vector<int32_t> a(40, INT32_MAX), b(40, 1);
  a[9] = INT32_MIN;
  b[9] = -1;
  OpTester("Div").Input("A", {40}, a).Input("B", {40}, b).Expect("C", {40}, a);
  b[3] = 0;
  OpTester("Div").Input("A", {40}, a).Input("B", {40}, b).ExpectError("cannot be divided by 0");
}

TEST(DivTest, IsExactForLargeIntegers) {
  for (const int bits : {51, 53, 62}) {
    OpTester("Div")
        .RandomInput<int64_t>("A", {100}, -std::ldexp(1, bits), std::ldexp(1, bits))
        .Input<int64_t>("B", {}, {3})
        .ExpectEach<int64_t>("C", [](int64_t a) { return a / 3; });
    OpTester("Div")
        .Input("A", {100}, std::vector<int64_t>(100, -(int64_t{1} << 50)))
        .Input("B", {100}, std::vector<int64_t>(100, int64_t{1} << bits))
        .Expect("C", {100}, std::vector<int64_t>(100, 0));
  }
}

TEST(SumTest, AddsAnyNumberOfInputsInOrder) {
  for (const int count : {1, 2, 3, 4, 7}) {
    for (const int64_t size : {0, 5, 3000}) {
      OpTester tester("Sum");
      std::vector<float> want(size);
      for (int i = 0; i < count; ++i) {
        tester.RandomInput<float>(Text("X", i), {size}, -1, 1);
        const auto values = tester.input(Text("X", i)).values<float>();
        for (int64_t j = 0; j < size; ++j) want[j] += values[j];
      }
      tester.Expect("Y", {size}, want);
    }
  }
  OpTester("Sum").Input<float>("A", {1}, {1}).Input<float>("B", {}, {1}).ExpectError("one shape");
}

TEST(FoldTest, TakesTheMeanTheGreatestAndTheLeast) {
  const auto on = [](const char* type) {
    OpTester tester(type);
    return tester.Input<float>("A", {3}, {1, kNan, 5}).Input<float>("B", {3}, {2, 0, kNan});
  };
  on("Mean").Expect<float>("Y", {3}, {1.5f, kNan, kNan});
  on("Max").Expect<float>("Y", {3}, {2, kNan, 5});
  on("Min").Expect<float>("Y", {3}, {1, kNan, 5});
}

TEST(WeightedSumTest, NeedsOneWeightForEachTensor) {
  OpTester tester("WeightedSum");
  tester.Input<float>("A", {2}, {1, 2}).Input<float>("a", {1}, {3}).Input<float>("B", {2}, {4, 5});
  OpTester(tester).ExpectLoadError("each tensor needs a weight");
  OpTester(tester).Input<float>("b", {}, {-1}).Expect<float>("Y", {2}, {-1, 1});
  OpTester(tester).Input<float>("b", {2}, {1, 1}).ExpectError("a weight must have one element");
}

TEST(WhereTest, SelectsElementsOfEachSize) {
  for (const DType dtype : kOneOfEachSize) {
    for (const bool by_rows : {false, true}) {
      const Shape shape{61, 35};
      const Tensor condition = RandomTensor({DType::kBool, by_rows ? Shape{61} : shape}, 0, 1);
      const Tensor x = RandomTensor({dtype, shape}, 0, 99, 2);
      const Tensor y = RandomTensor({dtype, shape}, 100, 200, 3);
      Tensor want = y.Clone();
      const std::span<std::byte> bytes = want.mutable_bytes();
      for (size_t i = 0; i < bytes.size(); ++i) {
        if (condition.values<bool>()[i / SizeOf(dtype) / (by_rows ? 35 : 1)])
          bytes[i] = x.bytes()[i];
      }
      OpTester(by_rows ? "Conditional" : "Where")
          .Input("C", condition)
          .Input("X", x)
          .Input("Y", y)
          .Expect("Z", want);
    }
  }
  OpTester("Where")
      .Arg("broadcast_on_rows", 1)
      .Input<bool>("C", {1}, {true})
      .Input<float>("X", {}, {1})
      .Input<float>("Y", {}, {1})
      .ExpectError("one condition for each row");
}

TEST(PReluTest, HasOneSlopeOrOneForEachChannel) {
  OpTester tester("PRelu");
  tester.Input<float>("X", {1, 2, 2}, {-1, -1, -1, 5});
  OpTester(tester).Input<float>("S", {1}, {2}).Expect<float>("Y", {1, 2, 2}, {-2, -2, -2, 5});
  OpTester(tester).Input<float>("S", {3}, {1, 2, 3}).ExpectError("one for each channel");
  tester.Input<float>("S", {2}, {2, 3});
  OpTester(tester).Expect<float>("Y", {1, 2, 2}, {-2, -2, -3, 5});
  OpTester(tester).Arg("order", "NHWC").Expect<float>("Y", {1, 2, 2}, {-2, -3, -2, 5});
  OpTester("PRelu")
      .Arg("order", "NHWC")
      .Input<float>("X", {3}, {-1, -1, 5})
      .Input<float>("S", {3}, {2, 3, 4})
      .Expect<float>("Y", {3}, {-2, -3, 5});
}

template <class T>
void ExpectBoxCox() {
  const std::vector<T> exponents = {0, 1e-7f, -0.5f, 2}, offsets = {1, 0, 2, -1};
  OpTester tester("BatchBoxCox");
  tester.Within(1e-7, 4e-6).template RandomInput<T>("X", {300, 4}, -2, 50);
  std::vector<T> want;
  for (const T x : tester.input("X").template values<T>()) {
    const double lambda = exponents[want.size() % 4];
    const double t = std::max<double>(x + offsets[want.size() % 4], 1e-6);
    want.push_back(static_cast<T>(lambda == 0 ? std::log(t) : (std::pow(t, lambda) - 1) / lambda));
  }
  tester.Input("lambda1", {4}, exponents);
  OpTester(tester).Input("lambda2", {4}, offsets).Expect("Y", {300, 4}, want);
  OpTester(tester).Input<T>("lambda2", {1}, {0}).ExpectError("a lambda for each element of a row");
}

TEST(BatchBoxCoxTest, MatchesItsDefinitionAlsoNearLambdaZero) {
  ExpectBoxCox<float>();
  ExpectBoxCox<double>();
}

TEST(BatchBoxCoxTest, KeepsThePrecisionOfDoubles) {
  std::vector<double> x = {1, 1 + 1e-12, 1.7e308, double{kInf}, double{kNan}};
  for (int i = -50; i < 3000; ++i) x.push_back(std::pow(1.26, i));
  for (const double lambda : {0.0, 1e-9, -0.7, 1.0, 3.0}) {
    OpTester("BatchBoxCox")
        .Within(0, lambda < 1 ? 2e-15 : 2e-13)
        .Input("X", {std::ssize(x), 1}, x)
        .Input<double>("lambda1", {1}, {lambda})
        .Input<double>("lambda2", {1}, {0})
        .ExpectEach<double>("Y", [&](double t) {
          return lambda == 0 ? std::log(t) : std::expm1(lambda * std::log(t)) / lambda;
        });
  }
}

TEST(BroadcastTest, StreamsAnOutputLargerThanTheCache) {
  OpTester tester("Add");
  tester.RandomInput<double>("A", {1601, 1}, 0, 1).RandomInput<double>("B", {1001}, 0, 1);
  const Tensor sum = tester.Run(3).at(0);
  const double *a = tester.input("A").values<double>().data(), *c = sum.values<double>().data();
  const double* b = tester.input("B").values<double>().data();
  int wrong = 0;
  for (int i = 0; i < 1601 * 1001; ++i) wrong += c[i] != a[i / 1001] + b[i % 1001];
  EXPECT_EQ(wrong, 0);
}

}  // namespace
}  // namespace doppio
