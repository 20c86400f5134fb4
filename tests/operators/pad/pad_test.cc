#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

// The position in [0, size) that `position` shows, or -1 for the constant.
int64_t Fold(int64_t position, int64_t size, std::string_view mode) {
  if (position >= 0 && position < size) return position;
  if (mode == "edge") return position < 0 ? 0 : size - 1;
  if (mode == "reflect") return position < 0 ? -position : 2 * size - 2 - position;
  if (mode == "wrap") return (position % size + size) % size;
  return -1;
}

// Pads all axes, one element at a time, with the constant 0.
Tensor Reference(const Tensor& x, const std::vector<int64_t>& pads, std::string_view mode) {
  TensorType type = x.type();
  for (int a = 0; a < x.rank(); ++a) type.shape[a] += pads[a] + pads[x.rank() + a];
  Tensor y(type);
  const size_t bytes = SizeOf(x.dtype());
  const std::byte* const from = x.bytes().data();
  std::byte* const to = y.mutable_bytes().data();
  for (int64_t i = 0; i < y.size(); ++i) {
    int64_t source = 0, stride = 1, rest = i;
    for (int a = x.rank() - 1; a >= 0 && source >= 0; --a) {
      const int64_t position = Fold(rest % y.dim(a) - pads[a], x.dim(a), mode);
      source = position < 0 ? -1 : source + position * stride;
      stride *= x.dim(a);
      rest /= y.dim(a);
    }
    std::memset(to + i * bytes, 0, bytes);
    if (source >= 0) std::memcpy(to + i * bytes, from + source * bytes, bytes);
  }
  return y;
}

void ExpectMatchesReference(DType dtype, const Shape& shape, const std::vector<int64_t>& pads,
                            const char* mode) {
  SCOPED_TRACE(Text(dtype, shape, " ", mode, " ", ToString(pads)));
  const Tensor x = RandomTensor({dtype, shape}, 1, 127);
  OpTester("Pad")
      .Ints("pads", pads)
      .Arg("mode", mode)
      .Input("X", x)
      .Expect("Y", Reference(x, pads, mode));
}

constexpr const char* kModes[] = {"constant", "reflect", "edge", "wrap"};

TEST(PadTest, ModesAreThoseOfNumpy) {
  const auto pad = [](const char* mode, const std::vector<float>& want) {
    OpTester("Pad")
        .Ints("pads", {2, 1})
        .Arg("mode", mode)
        .Arg("value", 9.5f)
        .Input<float>("X", {3}, {1, 2, 3})
        .Expect<float>("Y", {6}, want);
  };
  pad("constant", {9.5, 9.5, 1, 2, 3, 9.5});
  pad("reflect", {3, 2, 1, 2, 3, 2});
  pad("edge", {1, 1, 1, 2, 3, 3});
  pad("wrap", {2, 3, 1, 2, 3, 1});
}

TEST(PadTest, MatchesReferenceOnRandomShapesPadsAndCrops) {
  std::mt19937 random(1);
  const auto between = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % static_cast<uint64_t>(high - low + 1));
  };
  constexpr DType kTypes[] = {DType::kUint8, DType::kInt16, DType::kFloat, DType::kInt64};
  for (int trial = 0; trial < 240; ++trial) {
    const auto rank = static_cast<int>(between(1, 4));
    const char* const mode = kModes[trial % 4];
    Shape shape;
    std::vector<int64_t> pads(2 * rank);
    for (int a = 0; a < rank; ++a) {
      const int64_t dim = between(1, a == trial % rank ? 70 : 5);
      shape.Append(dim);
      if (between(0, 2) == 0) continue;
      const int64_t widest = std::string_view(mode) == "reflect" ? dim - 1 : 6;
      pads[a] = between(-std::min<int64_t>(dim, 2), widest);
      pads[rank + a] = between(-std::min<int64_t>(dim + pads[a], 2), widest);
    }
    ExpectMatchesReference(kTypes[trial / 4 % 4], shape, pads, mode);
  }
}

TEST(PadTest, MatchesReferenceOnLongRowsWideBordersAndLargeCells) {
  for (const char* mode : kModes) {
    ExpectMatchesReference(DType::kUint8, {2, 40'001}, {0, 5000, 0, 3}, mode);
    ExpectMatchesReference(DType::kFloat, {3, 4, 1100}, {1, 2, 0, 2, 1, 0}, mode);
    ExpectMatchesReference(DType::kInt8, {2, 9, 9, 100}, {0, 3, 3, 0, 0, 3, 3, 0}, mode);
    ExpectMatchesReference(DType::kUint8, {20'000, 3}, {0, 1, 0, 1}, mode);
  }
}

TEST(PadTest, StreamsOutputsLargerThanTheCache) {
  const Tensor x = RandomTensor({DType::kInt64, {13'001, 119}}, 0, 1000);
  const Tensor y =
      OpTester("Pad").Ints("pads", {0, 1, 0, 1}).Arg("mode", "wrap").Input("X", x).Run(3)[0];
  const int64_t* from = x.values<int64_t>().data();
  const int64_t* to = y.values<int64_t>().data();
  for (int row = 0; row < 13'001; ++row, from += 119, to += 121) {
    ASSERT_TRUE(to[0] == from[118] && std::equal(from, from + 119, to + 1) && to[120] == from[0]);
  }
}

TEST(PadTest, TakesScalarsAndEmptyTensors) {
  OpTester("Pad").Ints("pads", {}).Input<float>("X", {}, {4}).Expect<float>("Y", {}, {4});
  OpTester("Pad")
      .Ints("pads", {1, 0, 0, 1})
      .Arg("value", -7)
      .Input<int16_t>("X", {0, 1}, {})
      .Expect<int16_t>("Y", {1, 2}, {-7, -7});
  OpTester("Pad")
      .Ints("pads", {1, 0})
      .Arg("mode", "edge")
      .Input<float>("X", {0}, {})
      .ExpectError("is empty");
}

TEST(PadTest, RejectsBadArguments) {
  const auto pad = [](std::vector<int64_t> pads) {
    return OpTester("Pad").Ints("pads", std::move(pads)).Input<uint8_t>("X", {1, 2}, {1, 2});
  };
  pad({0, 2, 0, 0}).Arg("mode", "reflect").ExpectError("must be smaller than its dimension");
  pad({1, 1}).ExpectError("expected 4 pads");
  pad({0, -2, 0, -1}).ExpectError("crop more than the 2 elements");
  pad({1, 1, 1, 1}).Ints("axes", {1, -1}).ExpectError("axis 1 is listed twice");
  pad({1, 1}).Ints("axes", {2}).ExpectError("out of range");
  pad({0, 0, 0, 1}).Arg("value", 256).ExpectError("uint8 can hold");
  pad({0, 0, 0, 1}).Arg("value", kNan).ExpectError("uint8 can hold");
  pad({0, 0, 0, INT64_MAX}).ExpectLoadError("too large");
  pad({0, 0, 0, 0}).Arg("mode", "mirror").ExpectLoadError("reflect");
}

TEST(Int8PadTest, QuantizesTheConstantOnAnyEngine) {
  const Quantization q = Quantization::PerTensor(0.5f, -3);
  OpTester("Int8Pad")
      .Engine("DNNLOWP")
      .Ints("pads", {1, 1})
      .Arg("value", 2.0f)
      .Input<int8_t>("X", {1}, {50}, q)
      .Expect<int8_t>("Y", {3}, {1, 50, 1}, q);
  OpTester("Int8Pad")
      .Ints("pads", {0, 1})
      .Input<int32_t>("X", {1}, {50}, q)
      .Expect<int32_t>("Y", {2}, {50, -3}, q);
}

TEST(Int8PadTest, GivesEachChannelItsOwnConstant) {
  const Quantization rows = Quantization::PerChannel({1, 0.5}, {10, 20}, 0);
  const Quantization columns = rows.WithAxis(1);
  const auto pad = [](const Quantization& q, int64_t axis) {
    return OpTester("Int8Pad")
        .Ints("pads", {1, 1})
        .Ints("axes", {axis})
        .Arg("value", 1.0f)
        .Input<uint8_t>("X", {2, 2}, {1, 2, 3, 4}, q);
  };
  pad(rows, 1).Expect<uint8_t>("Y", {2, 4}, {11, 1, 2, 11, 22, 3, 4, 22}, rows);
  pad(columns, 0).Expect<uint8_t>("Y", {4, 2}, {11, 22, 1, 2, 3, 4, 11, 22}, columns);
  pad(rows, 0).ExpectError("holds the quantization's channels");
}

TEST(PadImageTest, MissingSidesAreZero) {
  OpTester("PadImage")
      .Arg("pad_l", 1)
      .Input<float>("X", {1, 1, 1, 2}, {1, 2})
      .Expect<float>("Y", {1, 1, 1, 3}, {0, 1, 2});
}

TEST(PadImageTest, PadsChannelsLastAndConvertsAnExactFloat) {
  OpTester("PadImage")
      .Arg("pad", 1.0f)
      .Arg("order", "NHWC")
      .Arg("mode", "edge")
      .Input<uint8_t>("X", {1, 1, 1, 2}, {1, 2})
      .Expect<uint8_t>("Y", {1, 3, 3, 2}, {1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2});
}

TEST(PadImageTest, KeepsAnEmptyBatch) {
  OpTester("PadImage")
      .Arg("pad", 1)
      .Arg("mode", "reflect")
      .Input<float>("X", {0, 3, 2, 2}, {})
      .Expect<float>("Y", {0, 3, 4, 4}, {});
}

TEST(PadImageTest, RejectsWhatCaffe2Misreads) {
  OpTester("PadImage")
      .Arg("pad_l", 3)
      .Arg("mode", "reflect")
      .Input<float>("X", {1, 1, 1, 2}, {1, 2})
      .ExpectError("must be smaller than its dimension");
  OpTester("PadImage").Arg("pad", 1).Input<float>("X", {1, 2}, {1, 2}).ExpectError("rank 4");
  OpTester("PadImage").Arg("stride", 2).ExpectLoadError("\"stride\" other than 1");
  OpTester("PadImage").Arg("legacy_pad", 2).ExpectLoadError("legacy_pad");
}

}  // namespace
}  // namespace doppio
