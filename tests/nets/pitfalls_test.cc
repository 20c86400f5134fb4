#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "doppio/detail/inspect.h"
#include "doppio/doppio.h"
#include "doppio/testing/op_tester.h"

// Ordinary mistakes and edge cases on which Caffe2 crashes, gives a wrong result or explains
// little. Those that concern one family or one file format are tested with it.

namespace doppio {
namespace {

constexpr const char* kNetTypes[] = {"simple", "dag", "async_scheduling", "parallel"};

// "Type", "a b" and "c" make the prototxt of c = Type(a, b).
std::string Op(std::string_view type, std::string_view inputs, std::string_view outputs,
               std::string_view rest = "") {
  const auto fields = [](std::string_view field, std::string_view names) {
    std::string text;
    while (!names.empty()) {
      const std::string_view name = names.substr(0, names.find(' '));
      text += Text(field, ": '", name, "' ");
      names.remove_prefix(std::min(name.size() + 1, names.size()));
    }
    return text;
  };
  return Text("op { type: '", type, "' ", fields("input", inputs), fields("output", outputs), rest,
              " }\n");
}

void ExpectRefused(const std::string& prototxt, std::string_view message) {
  ExpectThrows([&] { Net(ParseNet(prototxt, "net")).name(); }, message);
}

Tensor Floats(const std::vector<float>& values) {
  return MakeTensor<float>({std::ssize(values)}, values);
}

WorkspaceOptions FourThreads() { return {.pool = std::make_shared<ThreadPool>(4)}; }

TEST(PitfallTest, MisspeltOperatorGetsItsLineAndASuggestion) {
  const std::string net = Op("Relu", "x", "y") + Op("Cilp", "y", "z");
  ExpectRefused(net, "net:2:");
  ExpectRefused(net, R"(did you mean "Clip"?)");
}

TEST(PitfallTest, IntegerStandsForAnEqualFloat) {
  OpTester("Clip").Arg("max", 1).Input("X", Floats({0, 2})).Expect("Y", Floats({0, 1}));
}

TEST(PitfallTest, UnknownEngineIsOnlyANote) {
  const NetReport report = CheckNet({ParseNet(Op("Relu", "x", "y", "engine: 'CUDNM'")), {}});
  EXPECT_TRUE(report.ok());
  ASSERT_EQ(report.problems.size(), 1U);
  EXPECT_NE(report.problems[0].message.find("CUDNM"), std::string::npos);
}

TEST(PitfallTest, UnknownNetTypeAndPadModeListTheChoices) {
  ExpectRefused("type: 'threads' " + Op("Relu", "x", "y"), "async_scheduling");
  OpTester("PadImage").Arg("mode", "mirror").ExpectLoadError("constant, reflect, edge");
}

TEST(PitfallTest, MixedTypesNameTheBlob) {
  OpTester("Add")
      .Input("ratio", Floats({1}))
      .Input<int32_t>("count", {1}, {1})
      .ExpectError(R"("count" int32[1])");
}

TEST(PitfallTest, MismatchedProductIsFoundWithoutRunning) {
  const NetReport report =
      CheckNet({ParseNet(Op("FC", "x w b", "y")),
                {{"w", RandomTensor({DType::kFloat, {4, 5}}, 0, 1)}, {"b", Floats({1, 2, 3, 4})}}},
               {.input_types = {{"x", {DType::kFloat, {2, 3}}}}});
  ASSERT_FALSE(report.ok());
  for (const char* shape : {"[2, 3]", "[4, 5]"}) {
    EXPECT_NE(report.problems[0].message.find(shape), std::string::npos);
  }
}

TEST(PitfallTest, WrongUseOfPortsIsExplained) {
  ExpectRefused(Op("PadImage", "x", "x"), "cannot work in place");
  ExpectRefused(Op("FC", "x w", "y"), "it takes 3 inputs");
  ExpectRefused(Op("Split", "x", "y y"), R"("y")");
}

TEST(PitfallTest, EmptyBatchPassesThroughARanker) {
  const Predictor predictor(
      {ParseNet(Op("FloatToFused8BitRowwiseQuantized", "table", "rows") +
                Op("SparseLengthsSumFused8BitRowwise", "rows ids lengths", "pooled") +
                Op("Concat", "dense pooled", "joined sizes",
                   "arg { name: 'axis' i: 1 } arg { name: 'add_axis' i: 1 }") +
                Op("BatchMatMul", "joined joined", "pairs", "arg { name: 'trans_b' i: 1 }") +
                Op("Flatten", "pairs", "flat") + Op("FC", "flat w b", "logit") +
                Op("Sigmoid", "logit", "y")),
       {{"table", RandomTensor({DType::kFloat, {5, 3}}, -1, 1)},
        {"w", RandomTensor({DType::kFloat, {1, 4}}, -1, 1)},
        {"b", Floats({0})}}},
      {.outputs = {"y"}});
  // Empty bags give rows of zeros, and so all products are zero.
  for (const int64_t batch : {0, 2, 0}) {
    const TensorMap outputs =
        predictor.Run({{"dense", RandomTensor({DType::kFloat, {batch, 3}}, 0, 0)},
                       {"ids", Tensor(DType::kInt32, {0})},
                       {"lengths", RandomTensor({DType::kInt32, {batch}}, 0, 0)}});
    ExpectNear(outputs.at("y"), RandomTensor({DType::kFloat, {batch, 1}}, 0.5, 0.5), {1e-6});
  }
}

TEST(PitfallTest, ShapePastTheRandomDecoderIsTrueOrUnknown) {
  const NetSpec net =
      ParseNet(Op("FloatToFusedRandRowwiseQuantized", "x", "rows") +
               Op("FusedRandRowwiseQuantizedToFloat", "rows", "decoded") +
               Op("ExpandDims", "decoded", "y", "arg { name: 'dims' ints: [0, 1] }"));
  const TensorType x{DType::kFloat, {2, 4}};
  const TensorType y{DType::kFloat, {1, 1, 2, 4}};
  const NetReport report = CheckNet({net, {}}, {.input_types = {{"x", x}}});
  EXPECT_TRUE(report.ok());
  EXPECT_EQ(report.outputs.at(0).type.value_or(y), y);
  EXPECT_EQ(Predictor({net, {}}).Run({{"x", RandomTensor(x, 0, 1)}}).at("y").type(), y);
}

TEST(PitfallTest, FillsUnderOneSeedDiffer) {
  const char* const shape = "arg { name: 'shape' ints: 8 }";
  Workspace workspace;
  workspace.RunNetOnce(ParseNet("device_option { random_seed: 1 }" +
                                Op("UniformFill", "", "a", shape) +
                                Op("UniformFill", "", "b", shape)));
  EXPECT_FALSE(std::ranges::equal(workspace.Fetch("a").bytes(), workspace.Fetch("b").bytes()));
}

TEST(PitfallTest, LookupRefusesRowsOfAnotherFormat) {
  for (const char* encoder :
       {"FloatToFusedRandRowwiseQuantized", "FloatToFused4BitRowwiseQuantized"}) {
    const Tensor one = MakeTensor<int32_t>({1}, {1});
    Workspace workspace;
    workspace.Feed("x", RandomTensor({DType::kFloat, {2, 32}}, 0, 1));
    workspace.Feed("one", one);
    workspace.RunNetOnce(ParseNet(Op(encoder, "x", "rows")));
    const NetSpec lookup = ParseNet(Op("SparseLengthsSumFused8BitRowwise", "rows one one", "y"));
    ExpectThrows([&] { workspace.RunNetOnce(lookup); }, R"("rows" holds)");
  }
}

TEST(PitfallTest, EveryNetTypeReportsAFailureAndRecovers) {
  for (const char* type : kNetTypes) {
    Workspace workspace(FourThreads());
    workspace.CreateNet(ParseNet(Text("name: 'n' type: '", type, "'", Op("Relu", "x", "a"),
                                      Op("Gather", "a i", "b"), Op("Negative", "b", "y"))));
    workspace.Feed("x", Floats({1, 2}));
    workspace.Feed("i", MakeTensor<int32_t>({1}, {7}));
    ExpectThrows([&] { workspace.RunNet("n"); }, "index 7");
    workspace.Feed("i", MakeTensor<int32_t>({1}, {1}));
    workspace.RunNet("n");
    ExpectNear(workspace.Fetch("y"), Floats({-2}));
  }
}

TEST(PitfallTest, AliasIsReadBeforeItsSourceIsUpdated) {
  const auto constant = [](double value) {
    return RandomTensor({DType::kFloat, {100'000}}, value, value);
  };
  const Tensor ones = constant(1);
  const Tensor minus_ones = constant(-1);
  for (const char* type : kNetTypes) {
    Workspace workspace(FourThreads());
    workspace.CreateNet(
        ParseNet(Text("name: 'n' type: '", type, "'", Op("Alias", "x", "v"), Op("Copy", "v", "old"),
                      Op("Negative", "x", "x"), Op("Copy", "v", "new"))));
    for (int run = 0; run < 3; ++run) {
      workspace.Feed("x", ones.Clone());
      workspace.RunNet("n");
      ExpectNear(workspace.Fetch("old"), ones);
      ExpectNear(workspace.Fetch("new"), minus_ones);
    }
  }
}

TEST(PitfallTest, ChildrenOfAUsedWorkspaceKeepTheirOwnActivations) {
  const NetSpec net = ParseNet(Op("Mul", "x w", "t") + Op("Negative", "t", "y"));
  Workspace weights;
  weights.Feed("w", Floats({2}));
  weights.Feed("x", Floats({-1}));
  weights.RunNetOnce(net);
  std::vector<std::thread> threads;
  for (size_t id = 1; id <= 4; ++id) {
    threads.emplace_back([&, id, child = weights.NewChild()]() mutable {
      const auto value = static_cast<float>(id);
      child.Feed("x", Floats(std::vector(id, value)));
      for (int run = 0; run < 20; ++run) {
        child.RunNetOnce(net);
        ExpectNear(child.Fetch("y"), Floats(std::vector(id, -2 * value)));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  ExpectNear(weights.Fetch("y"), Floats({2}));
}

TEST(PitfallTest, RequestsAreApartFromWeightsAndFromEachOther) {
  const Predictor predictor(MakeModel(
      ParseNet(Op("GivenTensorFill", "", "w",
                  "arg { name: 'shape' ints: 2 } arg { name: 'values' floats: [10, 20] }")),
      ParseNet("external_input: ['w', 'x']" + Op("Add", "x w", "y"))));
  EXPECT_EQ(predictor.inputs(), std::vector<std::string>{"x"});
  const TensorMap first = predictor.Run({{"x", Floats({1, 1})}});
  ExpectNear(predictor.Run({{"x", Floats({2, 2})}}).at("y"), Floats({12, 22}));
  ExpectNear(first.at("y"), Floats({11, 21}));
  ExpectThrows([&] { predictor.Run({}); }, R"("x")");
}

}  // namespace
}  // namespace doppio
