#include <gtest/gtest.h>

#include <cmath>

#include "tests/core/test_operators.h"

namespace doppio {
namespace {

TEST(TensorTest, CopiesShareMemoryUntilOneWrites) {
  Tensor a = Vector({1, 2});
  const Tensor b = a;
  EXPECT_EQ(a.bytes().data(), b.bytes().data());
  a.mutable_values<int64_t>()[0] = 9;
  EXPECT_EQ(Values(a), Numbers({9, 2}));
  EXPECT_EQ(Values(b), Numbers({1, 2}));
}

TEST(TensorTest, NeverWritesBorrowedMemoryAndGivesItNoVersion) {
  const Numbers values = {1, 2};
  Tensor view = Tensor::Borrow<int64_t>(values, {2});
  EXPECT_FALSE(view.version().SameAs(view.version()));
  view.mutable_values<int64_t>()[0] = 9;
  EXPECT_EQ(values[0], 1);
}

TEST(TensorTest, MutableAccessChangesTheVersion) {
  Tensor tensor = Vector({1});
  const Tensor::Version before = tensor.version();
  EXPECT_TRUE(before.SameAs(tensor.version()));
  tensor.mutable_bytes();
  EXPECT_FALSE(before.SameAs(tensor.version()));
}

TEST(TensorTest, HoldsStrings) {
  const Tensor names = Tensor::From<std::string>({"a", std::string(100, 'b')}, {2});
  Tensor copy = names;
  copy.mutable_values<std::string>()[0] = "c";
  EXPECT_EQ(names.values<std::string>()[0], "a");
  EXPECT_EQ(copy.values<std::string>()[1].size(), 100U);
}

TEST(TensorTest, RejectsTypesThatMakeNoSense) {
  const auto make = [](const TensorType& type) { return [=] { Tensor tensor(type); }; };
  ExpectThrows(make({DType::kFloat, {2, -1}}), "negative dimension");
  ExpectThrows(make({DType::kFloat, {1 << 30, 1 << 30, 1 << 30}}), "past the limit");
  ExpectThrows(make({DType::kFloat, {0, int64_t{1} << 62, 4}}), "past the limit");
  ExpectThrows(make({DType::kFloat, {2}, Quantization::PerTensor(1, 0)}), "cannot be quantized");
  ExpectThrows(make({DType::kUint8, {2}, Quantization::PerTensor(1, 256)}), "zero point 256");
  ExpectThrows(make({DType::kInt8, {3}, Quantization::PerChannel({1, 2}, {0, 0}, 0)}), "2 scales");
  ExpectThrows([] { Quantization::PerTensor(0, 0); }, "positive and finite");
  ExpectThrows([] { Shape(Numbers(kMaxRank + 1, 1)); }, "at most 12 dimensions");
  ExpectThrows([] { Vector({1}).values<float>(); }, "expected a tensor of float but got int64[1]");
  ExpectThrows([] { Tensor::From<float>({1, 2, 3}, {2}); }, "needs 2 values, but there are 3");
}

TEST(TensorTest, RunningOutOfMemoryIsAnError) {
  const MemoryLimits usual = GetMemoryLimits();
  const int64_t before = MemoryInUse();
  SetMemoryLimits({usual.tensor_bytes, before + 1000});
  {
    const Tensor first(DType::kUint8, {600});
    ExpectThrows([] { Tensor(DType::kUint8, {600}).size(); }, "out of memory");
  }
  SetMemoryLimits(usual);
  EXPECT_EQ(MemoryInUse(), before);
}

TEST(HalfTest, EveryValueSurvivesAndMidpointsGoToEven) {
  for (uint16_t bits = 0; bits < 0x7c00; ++bits) {
    const float value = ToFloat({bits});
    const int exponent = bits >> 10;
    ASSERT_EQ(value, std::ldexp(static_cast<float>((bits & 0x3ff) + (exponent > 0 ? 1024 : 0)),
                                std::max(exponent, 1) - 25));
    ASSERT_EQ(ToHalf(-value).bits, bits | 0x8000);
    const float next = bits == 0x7bff ? 65536.0f : ToFloat({static_cast<uint16_t>(bits + 1)});
    const float middle = (value + next) / 2;
    ASSERT_EQ(ToHalf(middle).bits, bits + bits % 2);
    ASSERT_EQ(ToHalf(std::nextafter(middle, 0.0f)).bits, bits);
    ASSERT_EQ(ToHalf(std::nextafter(middle, kInf)).bits, bits + 1);
  }
  EXPECT_EQ(ToFloat(ToHalf(kInf)), kInf);
  EXPECT_TRUE(std::isnan(ToFloat(ToHalf(kNan))));
}

TEST(BlobTest, HoldsOneThingAtATime) {
  Blob blob = Vector({1});
  blob.Emplace<std::string>("text");
  EXPECT_FALSE(blob.is_tensor());
  EXPECT_EQ(blob.Get<std::string>(), "text");
  ExpectThrows([&] { blob.Get<int>(); }, "holds a string");
}

TEST(SizeTest, CheckedArithmeticRefusesOverflow) {
  EXPECT_EQ(CheckedMultiply(int64_t{1} << 31, -(int64_t{1} << 31)), -(int64_t{1} << 62));
  ExpectThrows([] { CheckedMultiply(int64_t{1} << 32, int64_t{1} << 31); }, "overflows");
  ExpectThrows([] { CheckedAdd(INT64_MAX, 1); }, "overflows");
  ExpectThrows([] { CheckedAdd(INT64_MIN, -1); }, "overflows");
}

}  // namespace
}  // namespace doppio
