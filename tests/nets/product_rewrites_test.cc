#include <gtest/gtest.h>

#include <string>

#include "doppio/net_file.h"
#include "doppio/predictor.h"
#include "doppio/testing/op_tester.h"

// The rules of FC and Conv. The convolutions are NHWC where steps are counted, so that no change of
// layout adds any.

namespace doppio {
namespace {

constexpr Tolerance kClose{2e-4, 1e-4};
constexpr const char* kNhwc = R"(arg { name: "order" s: "NHWC" })";

Tensor Random(const Shape& shape, uint64_t seed, double low = -1, double high = 1) {
  return RandomTensor({DType::kFloat, shape}, low, high, seed);
}

// `inputs` are names with a space between each two.
std::string Op(const std::string& type, const std::string& inputs, const std::string& output,
               const std::string& args = "") {
  std::string list;
  for (const char c : inputs) list += c == ' ' ? std::string(R"(", ")") : std::string(1, c);
  return Text("op { type: \"", type, "\" input: [\"", list, "\"] output: \"", output, "\" ", args,
              " }\n");
}

std::string Int(const char* name, int64_t value) {
  return Text("arg { name: \"", name, "\" i: ", value, " } ");
}
std::string Ints(const char* name, const char* values) {
  return Text("arg { name: \"", name, "\" ints: [", values, "] } ");
}
std::string Float(const char* name, const char* value) {
  return Text("arg { name: \"", name, "\" f: ", value, " } ");
}

// Constants for maps of 16 channels.
TensorMap Weights(bool nhwc = true) {
  const auto filter = [nhwc](int64_t inputs, int64_t side, uint64_t seed) {
    return Random(nhwc ? Shape{16, side, side, inputs} : Shape{16, inputs, side, side}, seed, -0.2,
                  0.2);
  };
  return {{"w1", filter(16, 1, 1)},       {"w3", filter(16, 3, 2)},
          {"depthwise", filter(1, 3, 3)}, {"grouped", filter(4, 3, 4)},
          {"b", Random({16}, 5)},         {"positive", Random({16}, 6, 0.5, 2)},
          {"one", Random({1}, 7, 1, 2)},  {"planes", Random({16, 1, 1}, 8)}};
}

size_t Steps(const std::string& net, const Shape& x = {2, 5, 7, 16}, bool nhwc = true) {
  SCOPED_TRACE(net);
  return ExpectRewriteKeepsResults(net, Weights(nhwc), {{"x", Random(x, 9)}}, kClose);
}

TEST(FCRewriteTest, AbsorbsOneActivationAndKeepsNanAndInfinity) {
  Tensor x = Random({9, 600}, 1);
  x.mutable_values<float>()[0] = kNan;
  x.mutable_values<float>()[600] = kInf;
  const auto steps = [&](const std::string& rest) {
    return ExpectRewriteKeepsResults(Op("FC", "x w b", "y") + rest,
                                     {{"w", Random({21, 600}, 2)}, {"b", Random({21}, 3)}},
                                     {{"x", x}});
  };
  EXPECT_EQ(steps(Op("Relu", "y", "y")), 1U);
  EXPECT_EQ(steps(Op("Clip", "y", "z")), 1U);
  EXPECT_EQ(steps(Op("Clip", "y", "z", Float("min", "1") + Int("max", 0))), 1U);
  EXPECT_EQ(steps(Op("Clamp", "y", "z", Float("max", "0.5"))), 1U);
  EXPECT_EQ(steps(Op("HardTanh", "y", "z")), 1U);
  EXPECT_EQ(steps(Op("Clamp", "y", "z", Float("max", "nan"))), 2U);
  EXPECT_EQ(steps(Op("Relu", "y", "z") + R"(external_output: ["y", "z"])"), 2U);
}

TEST(FCRewriteTest, WritesBetweenTheOtherPartsOfAConcat) {
  ExpectRewriteKeepsResults(
      Op("FC", "x w b", "p") + Op("FC", "x v one", "q") + Op("FC", "x w b", "r") +
          Op("Concat", "p q r", "y", R"(output: "sizes")") + R"(external_output: "y")",
      {{"w", Random({21, 600}, 1)},
       {"b", Random({21}, 2)},
       {"v", Random({1, 600}, 3)},
       {"one", Random({1}, 4)}},
      {{"x", Random({9, 600}, 5)}});
}

TEST(ConvRewriteTest, FoldsAndAbsorbsAWholeLayerOnEveryAlgorithm) {
  for (const bool nhwc : {true, false}) {
    const std::string order = nhwc ? kNhwc : "";
    const std::string by_channel = Int("broadcast", 1) + Int("axis", nhwc ? 3 : 1);
    for (const std::string& conv :
         {Op("Conv", "x w1", "y", order), Op("Conv", "x w3 b", "y", order + Int("pad", 1)),
          Op("Conv", "x depthwise b", "y", order + Int("pad", 1) + Int("group", 16)),
          Op("Conv2D", "x grouped", "y", order + Int("pad", 1) + Int("group", 4))}) {
      const size_t steps =
          Steps(conv + Op("SpatialBN", "y b positive b positive", "y", order + Int("is_test", 1)) +
                    Op("AffineChannel", "y positive b", "y", order) +
                    Op("Mul", "y b", "y", by_channel) + Op("Add", "y b", "y", by_channel) +
                    Op("Div", "y one", "y") + Op("Sub", "y one", "y") + Op("Mul", "one y", "y") +
                    Op("Sum", "x y", "y") + Op("Relu", "y", "y"),
                nhwc ? Shape{2, 5, 7, 16} : Shape{2, 16, 5, 7}, nhwc);
      if (nhwc) {
        EXPECT_EQ(steps, 1U);
      }
    }
  }
}

TEST(ConvRewriteTest, LeavesArithmeticThatIsNotByChannel) {
  const std::string conv = Op("Conv", "x w1 b", "y", kNhwc);
  EXPECT_EQ(Steps(conv + Op("Mul", "y b", "z")), 1U);
  EXPECT_EQ(Steps(conv + Op("Mul", "y planes", "z"), {1, 16, 2, 16}), 2U);
  EXPECT_EQ(Steps(conv + Op("AffineChannel", "y b b", "z"), {1, 16, 2, 16}), 2U);
  EXPECT_EQ(Steps(conv + Op("Sub", "b y", "z")), 2U);
  EXPECT_EQ(Steps(Op("ConvRelu", "x w1 b", "y", kNhwc) + Op("Mul", "y b", "z")), 2U);
  Steps(Op("Conv", "x w1 b", "y") + Op("Mul", "y b", "z"), {1, 16, 2, 16}, false);
  Steps(Op("Conv", "x w1 b", "y") + Op("Mul", "planes y", "z"), {1, 16, 2, 3}, false);
}

TEST(ConvRewriteTest, AnAbsorbedAddStillBroadcasts) {
  for (const bool nhwc : {true, false}) {
    const std::string order = nhwc ? kNhwc : "";
    const std::string wide = Op("Conv", "x w1", "wide", order),
                      point = Op("Conv", "x w3", "point", order);
    const std::string sum = Op("Add", "wide point", "y") + Op("Relu", "y", "y");
    for (const std::string& net : {wide + point + sum, point + wide + sum}) {
      const size_t steps = Steps(net, nhwc ? Shape{2, 3, 3, 16} : Shape{2, 16, 3, 3}, nhwc);
      if (nhwc) {
        EXPECT_EQ(steps, 2U);
      }
    }
  }
}

TEST(ConvRewriteTest, AnAbsorbedSumStillDemandsEqualShapes) {
  const TensorMap weights = Weights();
  const Predictor predictor({ParseNet(Op("Conv", "x w3", "y", kNhwc) + Op("Sum", "y x", "z")),
                             BlobMap(weights.begin(), weights.end())});
  ExpectThrows([&] { predictor.Run({{"x", Random({1, 3, 3, 16}, 1)}}); },
               "cannot add the shape [1, 3, 3, 16]");
}

TEST(ConvRewriteTest, MergesOnlyPaddingWithZeros) {
  const std::string image = kNhwc + Ints("pads", "1, 0, 2, 3");
  for (const std::string& conv :
       {Op("Conv", "p w3 b", "y", kNhwc + Int("pad", 1)),
        Op("Conv", "p w3", "y", kNhwc + Int("legacy_pad", 2) + Int("stride", 2)),
        Op("Conv", "p depthwise", "y", kNhwc + Int("group", 16))}) {
    EXPECT_EQ(Steps(Op("PadImage", "x", "p", image) + conv), 1U);
    EXPECT_EQ(Steps(Op("PadImage", "x", "p", image) + conv, {1, 0, 2, 16}), 1U);
    EXPECT_EQ(Steps(Op("Pad", "x", "p", Ints("pads", "0, 1, 2, 0, 0, 0, 1, 0")) + conv), 1U);
    EXPECT_EQ(Steps(Op("Pad", "x", "p", Ints("pads", "2, 1") + Ints("axes", "-2")) + conv), 1U);
    EXPECT_EQ(Steps(Op("Pad", "x", "p", Ints("pads", "1, 0") + Ints("axes", "0")) + conv), 2U);
    EXPECT_EQ(Steps(Op("PadImage", "x", "p", image + Float("value", "1")) + conv), 2U);
    EXPECT_EQ(Steps(Op("PadImage", "x", "p", kNhwc + Int("pad", -1)) + conv), 2U);
    EXPECT_EQ(Steps(Op("PadImage", "x", "p", image + R"(arg { name: "mode" s: "edge" })") + conv),
              2U);
  }
}

TEST(ConvRewriteTest, ConvolutionsWriteBetweenTheOtherPartsOfAConcat) {
  for (const bool nhwc : {true, false}) {
    const std::string order = nhwc ? kNhwc : "", same = order + Int("pad", 1);
    Steps(Op("Conv", "x w1", "p", order) + Op("Conv", "x w3 b", "q", same) +
              Op("Conv", "x depthwise", "r", same + Int("group", 16)) +
              Op("ConvTranspose", "x w3 b", "s", same) + Op("Relu", "s", "s") +
              Op("Concat", "p q r s", "y", R"(output: "sizes")" + Int("axis", 3)) +
              R"(external_output: "y")",
          nhwc ? Shape{2, 5, 7, 16} : Shape{2, 16, 5, 7}, nhwc);
  }
}

}  // namespace
}  // namespace doppio
