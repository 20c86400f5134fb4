// The operators that move elements, against a reference that finds each one's source by its index.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

#include "doppio/testing/op_tester.h"
#include "tests/operators/shape/dice.h"

namespace doppio {
namespace {

using Index = std::vector<int64_t>;

// The tensor of `shape` whose element at each index is x's at `source_of(axis, index)`.
Tensor Rearranged(const Tensor& x, const Shape& shape,
                  const std::function<int64_t(int axis, const int64_t* index)>& source_of) {
  Tensor y(x.dtype(), shape);
  const size_t bytes = SizeOf(x.dtype());
  const std::byte* const from = x.bytes().data();
  std::byte* const to = y.mutable_bytes().data();
  const int64_t *const old_dims = x.shape().begin(), *const dims = shape.begin();
  const int old_rank = x.rank(), rank = shape.rank();
  int64_t index[kMaxRank] = {};
  for (int64_t i = 0, size = y.size(); i < size; ++i) {
    int64_t source = 0;
    for (int axis = 0; axis < old_rank; ++axis) {
      source = source * old_dims[axis] + source_of(axis, index);
    }
    std::memcpy(to + i * bytes, from + source * bytes, bytes);
    for (int axis = rank - 1; axis >= 0 && ++index[axis] == dims[axis]; --axis) index[axis] = 0;
  }
  return y;
}

Tensor Transposed(const Tensor& x, const Index& axes) {
  Shape shape;
  int64_t place[kMaxRank] = {};
  for (const int64_t axis : axes) {
    place[axis] = shape.rank();
    shape.Append(x.dim(static_cast<int>(axis)));
  }
  return Rearranged(x, shape, [&](int axis, const int64_t* index) { return index[place[axis]]; });
}

Tensor Part(const Tensor& x, int cut, int64_t first, int64_t size) {
  Shape shape = x.shape();
  shape[cut] = size;
  return Rearranged(x, shape, [&](int axis, const int64_t* index) {
    return index[axis] + (axis == cut ? first : 0);
  });
}

Tensor Repeated(const Tensor& x, const Shape& shape) {
  const int64_t* const dims = x.shape().begin();
  return Rearranged(x, shape,
                    [&](int axis, const int64_t* index) { return index[axis] % dims[axis]; });
}

TEST(TransposeTest, MatchesReferenceOnRandomPermutations) {
  Dice dice;
  for (int trial = 0; trial < 200; ++trial) {
    const Tensor x = dice.AnyTensor(dice.AnyShape(12000));
    Index axes(x.rank());
    std::iota(axes.begin(), axes.end(), 0);
    for (int i = 1; i < x.rank(); ++i) std::swap(axes[i], axes[dice.Below(i + 1)]);
    SCOPED_TRACE(Text(x.type(), " by ", ToString(axes)));
    OpTester("Transpose").Ints("axes", axes).Input("X", x).Expect("Y", Transposed(x, axes));
  }
}

TEST(TransposeTest, MatchesReferenceOnMatricesAroundEachTile) {
  for (const DType dtype : kOneOfEachSize) {
    for (const int64_t narrow : {2, 3, 4, 9, 17, 131}) {
      for (const Shape& shape : {Shape{narrow, 391}, Shape{391, narrow}}) {
        const Tensor x = RandomTensor({dtype, shape}, 0, 255);
        SCOPED_TRACE(ToString(x.type()));
        OpTester("Transpose").Input("X", x).Expect("Y", Transposed(x, {1, 0}));
      }
    }
  }
}

TEST(TransposeTest, MovesStringsAndTheQuantizedAxis) {
  OpTester("Transpose")
      .Input<std::string>("X", {2, 2}, {"a", "b", "c", std::string(99, 'd')})
      .Expect<std::string>("Y", {2, 2}, {"a", "c", "b", std::string(99, 'd')});
  const auto rows = Quantization::PerChannel({1, 2}, {0, 1}, 0);
  OpTester("Int8Transpose")
      .Input<uint8_t>("X", {2, 2}, {1, 2, 3, 4}, rows)
      .Expect<uint8_t>("Y", {2, 2}, {1, 3, 2, 4}, rows.WithAxis(1));
}

TEST(TransposeTest, RejectsAxesThatAreNoPermutation) {
  OpTester tester("Transpose");
  tester.Input<float>("X", {0, 3}, {});
  OpTester(tester).Expect<float>("Y", {3, 0}, {});
  OpTester(tester).Ints("axes", {0, 0}).ExpectLoadError("each number from 0 to 1 once");
  OpTester(tester).Ints("axes", {0, 2, 1}).ExpectError("axes lists 3 axes");
}

TEST(OrderSwitchTest, MovesTheChannels) {
  const Tensor planar = RandomTensor({DType::kFloat, {2, 3, 37, 41}}, -1, 1);
  const Tensor interleaved = Transposed(planar, {0, 2, 3, 1});
  OpTester("NCHW2NHWC").Input("X", planar).Expect("Y", interleaved);
  OpTester("NHWC2NCHW").Input("X", interleaved).Expect("Y", planar);
  OpTester("NCHW2NHWC").RandomInput<float>("X", {2, 3}, 0, 1).ExpectError("three or more axes");
}

TEST(ChannelShuffleTest, TakesAnyGroupWithoutChannels) {
  OpTester("ChannelShuffle")
      .Arg("group", INT64_MAX)
      .Input<float>("X", {2, 0, 3, 3}, {})
      .Expect<float>("Y", {2, 0, 3, 3}, {});
}

TEST(ChannelShuffleTest, InterleavesTheGroupsInBothOrders) {
  for (const DType dtype : {DType::kUint8, DType::kFloat}) {
    for (const int64_t group : {1, 2, 3, 4, 8}) {
      for (const int channel_axis : {1, 3}) {
        Shape shape{2, 5, 5, 5};
        shape[channel_axis] = group * 29;
        const Tensor x = RandomTensor({dtype, shape}, 0, 255);
        OpTester("ChannelShuffle")
            .Arg("group", group)
            .Arg("order", channel_axis == 1 ? "NCHW" : "NHWC")
            .Input("X", x)
            .Expect("Y", Rearranged(x, shape, [&](int axis, const int64_t* index) {
                      const int64_t i = index[axis];
                      return axis == channel_axis ? i % group * 29 + i / group : i;
                    }));
      }
    }
  }
  OpTester("ChannelShuffle")
      .Arg("group", 2)
      .RandomInput<float>("X", {1, 3}, 0, 1)
      .ExpectError("group 2 must divide the 3 channels");
}

TEST(SliceTest, MatchesReferenceOnRandomBounds) {
  Dice dice;
  for (int trial = 0; trial < 100; ++trial) {
    const Tensor x = dice.AnyTensor(dice.AnyShape(30000));
    Index starts, ends;
    Shape shape;
    for (const int64_t size : x.shape()) {
      const bool whole = dice.Below(2) == 0;
      starts.push_back(whole ? 0 : dice.Below(size));
      ends.push_back(whole ? size : starts.back() + 1 + dice.Below(size - starts.back()));
      shape.Append(ends.back() - starts.back());
    }
    SCOPED_TRACE(Text(x.type(), " from ", ToString(starts), " to ", ToString(ends)));
    const auto shifted = [&](int axis, const int64_t* index) { return index[axis] + starts[axis]; };
    OpTester("Slice")
        .Ints("starts", starts)
        .Ints("ends", ends)
        .Input("X", x)
        .Expect("Y", Rearranged(x, shape, shifted));
  }
}

TEST(SliceTest, CountsNegativeIndicesFromPastTheEnd) {
  const auto slice = [](int32_t start, int32_t end) {
    OpTester tester("Slice");
    tester.Input<float>("X", {4, 1}, {1, 2, 3, 4});
    return tester.Input<int32_t>("starts", {1}, {start}).Input<int32_t>("ends", {1}, {end});
  };
  slice(-3, -1).Expect<float>("Y", {2, 1}, {3, 4});
  slice(3, 99).Expect<float>("Y", {1, 1}, {4});
  slice(4, 4).Expect<float>("Y", {0, 1}, {});
  slice(2, 1).ExpectError("start 2 and end 1 are no range");
  slice(-6, 1).ExpectError("start -6 and end 1 are no range");
}

TEST(Int8SliceTest, TakesOneAxisByItsNumber) {
  const auto quantization = Quantization::PerTensor(0.5f, 3);
  OpTester("Int8Slice")
      .Arg("dim", 1)
      .Arg("start_idx", 1)
      .Input<uint8_t>("X", {2, 2}, {1, 2, 3, 4}, quantization)
      .Expect<uint8_t>("Y", {2, 1}, {2, 4}, quantization);
}

TEST(TileTest, AllThreeOperatorsMatchReference) {
  Dice dice;
  for (int trial = 0; trial < 80; ++trial) {
    const Tensor x = dice.AnyTensor(dice.AnyShape(200));
    const auto axis = static_cast<int>(dice.Below(x.rank()));
    const int64_t tiles = dice.Below(70);
    SCOPED_TRACE(Text(x.type(), ", ", tiles, " times on axis ", axis));
    Shape tiled = x.shape(), expanded = x.shape(), repeated = x.shape();
    tiled[axis] *= tiles;
    OpTester("Tile")
        .Arg("axis", axis)
        .Arg("tiles", tiles)
        .Input("X", x)
        .Expect("Y", Repeated(x, tiled));
    Index repeats;
    for (int i = 0; i < x.rank(); ++i) {
      repeats.push_back(1 + dice.Below(3));
      repeated[i] *= repeats[i];
      if (expanded[i] == 1) expanded[i] = repeats[i];
    }
    OpTester("NumpyTile")
        .Input("X", x)
        .Input("repeats", {x.rank()}, repeats)
        .Expect("Y", Repeated(x, repeated));
    OpTester("Expand")
        .Input("X", x)
        .Input("shape", {x.rank()}, Index(expanded.begin(), expanded.end()))
        .Expect("Y", Repeated(x, expanded));
  }
}

TEST(TileTest, RejectsImpossibleCounts) {
  OpTester tester("Tile");
  tester.Arg("axis", 0).Input<float>("X", {2}, {1, 2});
  OpTester(tester).ExpectLoadError("tiles and axis must each be given");
  OpTester(tester).Arg("tiles", -1).ExpectError("cannot be repeated -1 times");
  OpTester(tester).Input<int32_t>("tiles", {2}, {1, 2}).ExpectError("must be one number");
}

TEST(ExpandTest, AlignsTheLastAxes) {
  OpTester tester("Expand");
  tester.Input<float>("X", {2}, {1, 2});
  OpTester(tester).Input<int64_t>("shape", {2}, {2, -1}).Expect<float>("Y", {2, 2}, {1, 2, 1, 2});
  OpTester(tester).Input<int64_t>("shape", {1}, {3}).ExpectError("cannot be broadcast to [3]");
}

// Cuts x at the given sizes with Split, and joins the parts again with Concat.
void ExpectSplitAndConcat(const Tensor& x, int axis, const Index& sizes) {
  SCOPED_TRACE(Text(x.type(), " into ", ToString(sizes), " on axis ", axis));
  OpTester split("Split"), concat("Concat");
  std::vector<std::string> names;
  for (size_t i = 0; i < sizes.size(); ++i) names.push_back(Text("part", i));
  split.Arg("axis", axis).Ints("split", sizes).Input("X", x).Outputs(names);
  int64_t first = 0;
  for (size_t i = 0; i < sizes.size(); first += sizes[i++]) {
    const Tensor part = Part(x, axis, first, sizes[i]);
    split.Expect(names[i], part);
    concat.Input(names[i], part);
  }
  concat.Arg("axis", axis).Expect("Y", x);
}

TEST(ConcatTest, IsTheInverseOfSplit) {
  Dice dice;
  for (int trial = 0; trial < 60; ++trial) {
    const Tensor x = dice.AnyTensor(dice.AnyShape(30000));
    const auto axis = static_cast<int>(dice.Below(x.rank()));
    const int64_t first = dice.Below(x.dim(axis) + 1), second = dice.Below(x.dim(axis) - first + 1);
    ExpectSplitAndConcat(x, axis, {first, second, x.dim(axis) - first - second});
  }
  ExpectSplitAndConcat(RandomTensor({DType::kInt64, {3, 20001}}, 0, 1e9), 1, {20000, 1});
  ExpectSplitAndConcat(RandomTensor({DType::kUint8, {300, 500}}, 0, 255), 1, {64, 65, 243, 128});
}

TEST(ConcatTest, StreamsAnOutputLargerThanTheCache) {
  const Tensor x = RandomTensor({DType::kUint8, {100003}}, 0, 255);
  OpTester concat("Concat");
  for (int i = 0; i < 128; ++i) concat.Input(Text("X", i), x);
  const Tensor y = concat.Arg("axis", 0).Run(3).at(0);
  for (int64_t i = 0; i < 128; ++i) {
    ASSERT_EQ(std::memcmp(y.bytes().data() + i * x.size(), x.bytes().data(), x.size()), 0) << i;
  }
}

TEST(ConcatTest, StacksAlongANewAxisAndReportsTheSizes) {
  OpTester("Concat")
      .Arg("axis", -1)
      .Arg("add_axis", 1)
      .Input<std::string>("A", {2}, {"a", "b"})
      .Input<std::string>("B", {2}, {"c", "d"})
      .Expect<std::string>("Y", {2, 2}, {"a", "c", "b", "d"})
      .Expect<int32_t>("sizes", {2}, {1, 1});
  OpTester("Split")
      .Arg("axis", 1)
      .Arg("add_axis", 1)
      .Input<float>("X", {2, 2}, {1, 2, 3, 4})
      .Outputs({"A", "B"})
      .Expect<float>("A", {2}, {1, 3})
      .Expect<float>("B", {2}, {2, 4});
}

TEST(ConcatTest, NamesTheInputThatDiffers) {
  OpTester tester("Concat");
  tester.Input<uint8_t>("A", {1, 1}, {1});
  OpTester(tester).Input<uint8_t>("B", {2, 1}, {1, 2}).ExpectError("\"B\" is uint8[2, 1]");
  OpTester(tester).Input<int8_t>("B", {1, 1}, {1}).ExpectError("\"B\" is int8[1, 1]");
  OpTester(tester)
      .Input<uint8_t>("B", {1, 1}, {1}, Quantization::PerTensor(2, 0))
      .ExpectError("must be alike");
  OpTester(tester).Arg("axis", 1).Arg("order", "NHWC").ExpectLoadError("give one of them");
}

TEST(SplitTest, RejectsSizesThatDoNotFit) {
  OpTester tester("Split");
  tester.Arg("axis", 0).Input<float>("X", {3}, {1, 2, 3}).Outputs({"A", "B"});
  OpTester(tester).ExpectError("cannot be cut into 2 equal parts");
  OpTester(tester).Ints("split", {3}).ExpectError("1 sizes for 2 outputs");
  OpTester(tester).Ints("split", {2, 2}).ExpectError("sum to 4");
  OpTester(tester).Input<int32_t>("split", {2}, {4, -1}).ExpectError("cannot have the size -1");
  OpTester(tester).Outputs({"A", "A", "B"}).ExpectLoadError("\"A\"");
}

TEST(SplitByLengthsTest, SumsAndScalesTheLengths) {
  OpTester("SplitByLengths")
      .Arg("axis", 0)
      .Arg("use_scaling_lengths", 1)
      .Input<float>("X", {6}, {1, 2, 3, 4, 5, 6})
      .Input<int32_t>("lengths", {4}, {1, 1, 0, 1})
      .Outputs({"A", "B"})
      .Expect<float>("A", {4}, {1, 2, 3, 4})
      .Expect<float>("B", {2}, {5, 6});
}

}  // namespace
}  // namespace doppio
