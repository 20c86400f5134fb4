// The operators that change or report a shape, and move no elements.

#include <gtest/gtest.h>

#include "doppio/doppio.h"
#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

const std::vector<int32_t> kSix = {1, 2, 3, 4, 5, 6};

OpTester OnSix(const char* type, const Shape& shape) {
  OpTester tester(type);
  tester.Input<int32_t>("X", shape, kSix);
  return tester;
}

TEST(ViewTest, IdentitiesPassTheInputOn) {
  for (const char* type :
       {"Alias", "AliasWithName", "Copy", "StopGradient", "EnsureCPUOutput", "CopyFromCPUInput"}) {
    OnSix(type, {2, 3}).Expect<int32_t>("Y", {2, 3}, kSix);
  }
}

TEST(FreeTest, EmptiesBlobsAndLeavesWhatWasMadeOfThem) {
  Workspace workspace;
  const NetSpec net = ParseNet(R"(op { type: "Transpose" input: "x" output: "a" }
                                  op { type: "FlattenToVec" input: "a" output: "y" }
                                  op { type: "Free" input: ["a", "x"] output: ["a", "x"] })");
  for (int run = 0; run < 2; ++run) {
    workspace.Feed("x", Tensor::From<int32_t>({1, 2, 3, 4}, {2, 2}));
    workspace.RunNetOnce(net);
    EXPECT_TRUE(std::ranges::equal(workspace.Fetch("y").values<int32_t>(), std::array{1, 3, 2, 4}));
    EXPECT_EQ(workspace.Fetch("a").type(), TensorType({DType::kInt32, {0}}));
    EXPECT_EQ(workspace.Fetch("x").size(), 0);
  }
  ExpectThrows(
      [&] { workspace.RunOperatorOnce({.type = "Free", .inputs = {"y"}, .outputs = {"z"}}); },
      "its outputs must be its inputs");
}

TEST(DropoutTest, PassesTheInputOnAtTestTimeAndRefusesToTrain) {
  OnSix("Dropout", {6})
      .Arg("is_test", 1)
      .Arg("ratio", 0.5f)
      .Expect<int32_t>("Y", {6}, kSix)
      .Expect<bool>("mask", {0}, {});
  OnSix("Dropout", {6}).ExpectLoadError("is_test must be 1");
}

TEST(ReshapeTest, ResolvesZeroAndMinusOne) {
  OnSix("Reshape", {2, 3})
      .Ints("shape", {0, -1, 1})
      .Expect<int32_t>("Y", {2, 3, 1}, kSix)
      .Expect<int64_t>("old", {2}, {2, 3});
}

TEST(ReshapeTest, GivesTheOldShapeInTheTypeOfTheNew) {
  OnSix("Reshape", {2, 3})
      .Input<int32_t>("shape", {2}, {3, 2})
      .Expect<int32_t>("Y", {3, 2}, kSix)
      .Expect<int32_t>("old", {2}, {2, 3});
}

TEST(ReshapeTest, TakesZeroLiterallyForAnEmptyInput) {
  OpTester("Reshape")
      .Ints("shape", {5, 0, -1})
      .Input<float>("X", {0, 3}, {})
      .Expect<float>("Y", {5, 0, 0}, {});
}

TEST(ReshapeTest, RejectsShapesThatDoNotFit) {
  OnSix("Reshape", {6}).Ints("shape", {4, -1}).ExpectError("does not fit the 6 elements");
  OnSix("Reshape", {6}).Ints("shape", {-1, -1}).ExpectError("may hold one -1");
  OnSix("Reshape", {6}).Ints("shape", {-2, -3}).ExpectError("may hold one -1");
  OnSix("Reshape", {6}).ExpectLoadError("either the argument shape or a second input");
  OpTester("Reshape").Ints("shape", {2}).Input<float>("X", {0}, {}).ExpectError("does not fit");
}

TEST(ReshapeTest, FollowsTheQuantizedAxisOrRefuses) {
  const auto channels = Quantization::PerChannel({1, 2, 3}, {0, 1, 2}, 1);
  const std::vector<uint8_t> values = {1, 2, 3, 4, 5, 6};
  OpTester("Reshape")
      .Ints("shape", {1, 2, 3})
      .Input<uint8_t>("X", {2, 3}, values, channels)
      .Expect<uint8_t>("Y", {1, 2, 3}, values, channels.WithAxis(2));
  OpTester("Reshape")
      .Ints("shape", {3, 2})
      .Input<uint8_t>("X", {2, 3}, values, channels)
      .ExpectError("quantized per channel along axis 1");
}

TEST(Int8FlattenTest, KeepsTheQuantizationAndRefusesAnother) {
  const auto quantization = Quantization::PerTensor(0.5f, 3);
  OpTester tester("Int8Flatten");
  tester.Input<uint8_t>("X", {1, 1, 2}, {7, 8}, quantization).Arg("Y_scale", 0.5f);
  OpTester(tester).Arg("Y_zero_point", 3).Expect<uint8_t>("Y", {1, 2}, {7, 8}, quantization);
  OpTester(tester).Arg("Y_zero_point", 4).ExpectError("must be those of the input");
}

TEST(FlattenTest, CutsAtAnyAxisUpToTheRank) {
  OnSix("Flatten", {1, 2, 3}).Expect<int32_t>("Y", {1, 6}, kSix);
  OnSix("Flatten", {1, 2, 3}).Arg("axis", 3).Expect<int32_t>("Y", {6, 1}, kSix);
  OnSix("Flatten", {1, 2, 3}).Arg("axis", -1).Expect<int32_t>("Y", {2, 3}, kSix);
  OnSix("Flatten", {1, 2, 3}).Arg("axis", 4).ExpectError("axis 4 is out of range");
  OnSix("FlattenToVec", {1, 2, 3}).Expect<int32_t>("Y", {6}, kSix);
}

TEST(UnitAxesTest, AreInsertedAndRemoved) {
  OnSix("ExpandDims", {2, 3}).Ints("dims", {3, 0, 3}).Expect<int32_t>("Y", {1, 2, 3, 1}, kSix);
  OnSix("ExpandDims", {2, 3}).Ints("dims", {3}).ExpectError("axis 3 is out of range");
  OnSix("Squeeze", {1, 6, 1}).Ints("dims", {2, 0}).Expect<int32_t>("Y", {6}, kSix);
  OnSix("Squeeze", {1, 6, 1}).Ints("dims", {1}).ExpectError("axis 1 must be of size 1");
  OnSix("Squeeze", {1, 6, 1}).Ints("dims", {-1}).ExpectLoadError("none of them negative");
}

TEST(FirstAxisTest, IsSplitAndMerged) {
  OnSix("PrependDim", {6, 1}).Arg("dim_size", 2).Expect<int32_t>("Y", {2, 3, 1}, kSix);
  OnSix("PrependDim", {6, 1}).Arg("dim_size", 4).ExpectError("multiple of dim_size 4");
  OnSix("MergeDim", {2, 3, 1}).Expect<int32_t>("Y", {6, 1}, kSix);
  OnSix("MergeDim", {6}).ExpectError("two or more axes");
}

TEST(ResizeLikeTest, TakesTheOtherShape) {
  OnSix("ResizeLike", {6}).RandomInput<float>("like", {3, 2}, 0, 1).Expect("Y", {3, 2}, kSix);
  OnSix("ResizeLike", {6}).RandomInput<float>("like", {5}, 0, 1).ExpectError("equally many");
}

TEST(SizesTest, AreReported) {
  OnSix("Shape", {1, 2, 3}).Expect<int64_t>("Y", {3}, {1, 2, 3});
  OnSix("Shape", {1, 2, 3}).Ints("axes", {2, 0}).Expect<int64_t>("Y", {2}, {3, 1});
  OnSix("Shape", {1, 2, 3}).Ints("axes", {3}).ExpectError("axis 3 is out of range");
  OnSix("Size", {2, 3}).Expect<int64_t>("Y", {}, {6});
  OnSix("IsEmpty", {6}).Expect<bool>("Y", {}, {false});
  OpTester("IsEmpty").Input<float>("X", {2, 0}, {}).Expect<bool>("Y", {}, {true});
  OnSix("HasElements", {6}).Input<float>("none", {0}, {}).Expect<bool>("Y", {}, {true});
}

}  // namespace
}  // namespace doppio
