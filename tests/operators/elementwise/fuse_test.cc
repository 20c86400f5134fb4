#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "doppio/testing/op_tester.h"
#include "tests/operators/shape/dice.h"

namespace doppio {
namespace {

std::string Op(std::string_view type, const std::vector<std::string>& inputs,
               std::string_view output, std::string_view args = "") {
  std::string text = Text("op { type: '", type, "' output: '", output, "' ", args);
  for (const std::string& input : inputs) text += Text(" input: '", input, "'");
  return text + " }\n";
}

Tensor Floats(const Shape& shape, uint64_t seed = 1) {
  return RandomTensor({DType::kFloat, shape}, -2, 2, seed);
}

TEST(FuseTest, JoinsAChainWithBroadcastsAndSharedResults) {
  const std::string net = Op("Mul", {"x", "scale"}, "t") + Op("Add", {"t", "bias"}, "t") +
                          Op("Sigmoid", {"t"}, "s") + Op("Mul", {"t", "s"}, "y");
  const TensorMap weights = {{"scale", Floats({7, 1}, 2)}, {"bias", Floats({33}, 3)}};
  EXPECT_EQ(ExpectRewriteKeepsResults(net, weights, {{"x", Floats({50, 7, 33})}}), 1U);
}

TEST(FuseTest, JoinsAcrossTypes) {
  const std::string net = Op("Cast", {"ids"}, "f") + Op("GT", {"f", "x"}, "above") +
                          Op("Where", {"above", "f", "x"}, "max") + Op("FloatToHalf", {"max"}, "y");
  const TensorMap inputs = {{"ids", RandomTensor({DType::kInt64, {3000}}, -2, 2)},
                            {"x", Floats({3000})}};
  EXPECT_EQ(ExpectRewriteKeepsResults(net, {}, inputs), 1U);
}

TEST(FuseTest, StopsAtAResultThatIsFetched) {
  const std::string net = Op("Abs", {"x"}, "a") + Op("Sqrt", {"a"}, "b") + Op("Exp", {"b"}, "c") +
                          Op("Tanh", {"c"}, "d") + "external_output: 'b' external_output: 'd'";
  EXPECT_EQ(ExpectRewriteKeepsResults(net, {}, {{"x", Floats({9})}}), 2U);
}

TEST(FuseTest, KeepsResultsWhenAPartIsSmallerThanTheOutput) {
  const std::string net = Op("Sigmoid", {"gate"}, "g") + Op("Mul", {"x", "g"}, "y");
  const TensorMap inputs = {{"gate", Floats({5, 1})}, {"x", Floats({5, 40})}};
  EXPECT_EQ(ExpectRewriteKeepsResults(net, {}, inputs), 1U);
}

TEST(FuseTest, LeavesOutWhatIsDeclaredToBeBroadcast) {
  const std::string net = Op("Sigmoid", {"gate"}, "g") +
                          Op("Mul", {"x", "g"}, "t", "arg { name: 'broadcast' i: 1 }") +
                          Op("Relu", {"t"}, "y");
  const TensorMap inputs = {{"gate", Floats({40})}, {"x", Floats({5, 40})}};
  EXPECT_EQ(ExpectRewriteKeepsResults(net, {}, inputs), 2U);
}

TEST(FuseTest, CutsALongChainIntoSeveralSteps) {
  std::string net;
  for (int i = 0; i < 40; ++i) net += Op("Sub", {i == 0 ? "x" : "y", "row"}, "y");
  EXPECT_EQ(ExpectRewriteKeepsResults(net, {{"row", Floats({3})}}, {{"x", Floats({700, 3})}}), 3U);
}

// A net of elementwise operators, views and joins on tensors of one shape, often in place.
class RandomNet {
 public:
  RandomNet(Dice& dice, const Shape& shape) : dice_(dice), shape_(shape) {
    inputs["x"] = Floats(shape, dice.Below(99));
    for (int64_t count = 2 + dice.Below(24); count > 0; --count) AddOperator();
    text += Op("Concat", {Any(), Any(), Any()}, "joined", Axis(dice.Below(shape.rank())));
    text += Op("Negative", {"joined"}, "y");
    text += Text("external_output: 'y' external_output: '", Any(), "'\n");
  }

  std::string text;
  TensorMap weights, inputs;

 private:
  static std::string Axis(int64_t axis) { return Text("arg { name: 'axis' i: ", axis, " }"); }

  // Mostly a recent blob, so that chains form.
  std::string Any() {
    const int64_t count = std::ssize(blobs_);
    return blobs_[count - 1 - dice_.Below(dice_.Below(3) == 0 ? count : 1)];
  }
  std::string Outside(const Shape& shape) {
    const std::string name = Text("given", weights.size() + inputs.size());
    (dice_.Below(2) == 0 ? weights : inputs)[name] = Floats(shape, dice_.Below(99));
    return name;
  }
  std::string Smaller() {
    Shape shape = shape_;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (dice_.Below(2) == 0) shape[axis] = 1;
    }
    return Outside(shape);
  }

  void AddOperator() {
    const char* const unary[] = {"Relu", "Tanh", "Sigmoid", "Sin", "Abs", "Sum", "Copy", "Cast"};
    const char* const binary[] = {"Add", "Sub", "Mul"};
    const std::string x = Any(), temporary = Text("t", text.size());
    const bool in_place = x != "x" && dice_.Below(3) == 0;
    const std::string y = in_place ? x : Text("b", blobs_.size());
    switch (dice_.Below(9)) {
      case 0:
        text += Op(binary[dice_.Below(3)], {x, Any()}, y);
        break;
      case 1:
      case 2:
        text += Op(binary[dice_.Below(3)], {x, Smaller()}, y);
        break;
      case 3:
        text += Op("Tanh", {Smaller()}, temporary);
        text += Op("Sub", {temporary, x}, y);
        break;
      case 4:
        text += Op("Mean", {Any(), Any(), Any(), x}, y);
        break;
      case 5:
        text += Op("WeightedSum", {x, Outside({1}), Any(), Outside({})}, y);
        break;
      case 6:
        text += Op("LT", {x, Smaller()}, temporary);
        text += Op("Where", {temporary, x, Any()}, y);
        break;
      default:
        text += Op(unary[dice_.Below(std::size(unary))], {x}, y);
    }
    if (!in_place) blobs_.push_back(y);
  }

  Dice& dice_;
  Shape shape_;
  std::vector<std::string> blobs_ = {"x"};
};

TEST(FuseTest, RandomNetsKeepTheirResultsExactly) {
  Dice dice;
  for (int trial = 0; trial < 200; ++trial) {
    const Shape shape = dice.AnyShape(trial % 20 == 0 ? 40000 : 3000);
    const RandomNet net(dice, shape);
    SCOPED_TRACE(Text(shape, "\n", net.text));
    EXPECT_GT(ExpectRewriteKeepsResults(net.text, net.weights, net.inputs), 0U);
  }
}

}  // namespace
}  // namespace doppio
