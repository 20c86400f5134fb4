#include <gtest/gtest.h>

#include <set>

#include "tests/core/test_operators.h"

namespace doppio {
namespace {

TEST(WorkspaceTest, WeightChangedBetweenRunsTakesEffectAndIsOtherwisePackedOnce) {
  Workspace workspace;
  workspace.Feed("x", Vector({1}));
  workspace.Feed("w", Vector({10}));
  workspace.CreateNet(NetOf({"y = TestPacked(x, w)"}));
  pack_count = 0;
  for (int run = 0; run < 3; ++run) workspace.RunNet("test");
  EXPECT_EQ(pack_count, 1);
  workspace.CreateBlob("w").mutable_tensor().mutable_values<int64_t>()[0] = 20;
  workspace.RunNet("test");
  EXPECT_EQ(Values(workspace.Fetch("y")), Numbers({21}));

  Numbers borrowed = {30};
  workspace.Feed("w", Tensor::Borrow<int64_t>(borrowed, {1}));
  workspace.RunNet("test");
  borrowed[0] = 40;
  workspace.RunNet("test");
  EXPECT_EQ(Values(workspace.Fetch("y")), Numbers({41}));
}

TEST(WorkspaceTest, RebindsAfterABlobIsRemoved) {
  Workspace workspace;
  workspace.Feed("input", Vector({1}));
  workspace.CreateNet(NetOf({"y = TestView(input)"}));
  workspace.RunNet("test");
  EXPECT_TRUE(workspace.RemoveBlob("input"));
  workspace.Feed("inptu", Vector({2}));
  ExpectThrows([&] { workspace.RunNet("test"); }, R"(did you mean "inptu"?)");
  workspace.CreateBlob("input");
  ExpectThrows([&] { workspace.RunNet("test"); }, R"("input" has not been fed)");
  workspace.Feed("input", Vector({3}));
  workspace.RunNet("test");
  EXPECT_EQ(Values(workspace.Fetch("y")), Numbers({3}));
}

TEST(WorkspaceTest, CopyOfAResultSurvivesTheNextRun) {
  Workspace workspace;
  workspace.Feed("x", Vector({1}));
  workspace.CreateNet(NetOf({"x = TestMix(x)"}));
  workspace.RunNet("test");
  const Tensor kept = workspace.Fetch("x");
  workspace.RunNet("test");
  EXPECT_EQ(Values(kept), Numbers({MixStep(0, 1)}));
}

TEST(WorkspaceTest, ChecksAllTypesBeforeAnythingRuns) {
  Workspace workspace;
  workspace.Feed("x", Vector({1}));
  workspace.Feed("f", Tensor::From<float>({1}, {1}));
  ExpectThrows([&] { workspace.RunNetOnce(NetOf({"x = TestMix(x)", "y = TestMix(x, f)"})); },
               R"(its input X must be int64, but "f" is float[1])");
  EXPECT_EQ(Values(workspace.Fetch("x")), Numbers({1}));
}

TEST(WorkspaceTest, FailedUpdateKeepsTheOldValue) {
  Workspace workspace;
  workspace.Feed("x", Vector({1}));
  ExpectThrows([&] { workspace.RunNetOnce(NetOf({"x = TestMix(x, x) fail=1"})); }, "injected");
  EXPECT_EQ(Values(workspace.Fetch("x")), Numbers({1}));
}

TEST(WorkspaceTest, FailedOperatorLeavesNoUnwrittenMemory) {
  Workspace workspace;
  workspace.Feed("x", Vector({1}));
  ExpectThrows([&] { workspace.RunNetOnce(NetOf({"y = TestMix(x) fail=1"})); }, "injected");
  EXPECT_TRUE(workspace.GetBlob("y").empty());
}

TEST(WorkspaceTest, ChildWritesReachTheParentOnlyThroughForwardedNames) {
  Workspace parent;
  parent.Feed("a", Vector({1}));
  parent.Feed("b", Vector({2}));
  Workspace child = parent.NewChild({{"c", "b"}});
  child.RunNetOnce(NetOf({"a = TestMix(a)", "c = TestView(a)"}));
  EXPECT_EQ(Values(parent.Fetch("a")), Numbers({1}));
  EXPECT_EQ(Values(parent.Fetch("b")), Numbers({MixStep(0, 1)}));
  EXPECT_EQ(child.Blobs(), std::vector<std::string>({"a", "b", "c"}));
  ExpectThrows([&] { child.RunNetOnce(NetOf({"c = TestJoin(b, b)"})); }, "the same blob");
  ExpectThrows([&] { parent.NewChild({{"c", "missing"}}); }, "no blob");
}

TEST(WorkspaceTest, NetsAreKeptByName) {
  Workspace workspace;
  workspace.CreateNet(NetOf({"y = TestFill() value=1"}));
  ExpectThrows([&] { workspace.CreateNet(NetOf({})); }, "already");
  workspace.CreateNet(NetOf({"y = TestFill() value=2"}), true);
  workspace.RunNet("test");
  EXPECT_EQ(Values(workspace.Fetch("y")), Numbers({2}));
  ExpectThrows([&] { workspace.RunNet("tset"); }, R"(did you mean "test"?)");
}

TEST(WorkspaceTest, UnlistedWritesComeInListOrder) {
  const NetSpec net =
      NetOf({"blob = TestFill()", "a = TestView(blob)", "TestLoad()", "y = TestJoin(a, blob)"});
  Workspace workspace;
  workspace.RunNetOnce(net);
  EXPECT_EQ(Values(workspace.Fetch("y")), Numbers({0, 42}));
  EXPECT_EQ(Values(Predictor({net, {}}).Run({}).at("y")), Numbers({0, 42}));
}

TEST(RandomnessTest, OperatorsRunsAndStreamsAreIndependentAndRepeatable) {
  const auto draw = [](std::optional<uint64_t> seed) {
    std::set<int64_t> keys;
    const NetSpec net = NetOf({"a = TestRandom()", "b = TestRandom()", "y = TestJoin(a, b)"});
    const auto add = [&](const Tensor& y) {
      keys.insert(y.values<int64_t>().begin(), y.values<int64_t>().end());
    };
    Workspace plain({.seed = seed});
    const Predictor predictor({net, {}}, {.workspace = {.seed = seed}});
    for (int i = 0; i < 2; ++i) {
      plain.RunNetOnce(net);
      add(plain.Fetch("y"));
      add(predictor.Run({}).at("y"));
      Workspace own = predictor.NewWorkspace();
      predictor.Run(own);
      add(own.Fetch("y"));
    }
    return keys;
  };
  EXPECT_EQ(draw(1).size(), 12U);
  EXPECT_EQ(draw(1), draw(1));
  EXPECT_NE(draw(1), draw(2));
  EXPECT_NE(draw(std::nullopt), draw(std::nullopt));
}

TEST(RandomnessTest, OperatorsSeedBeatsTheNetsWhichBeatsTheWorkspaces) {
  const auto draw = [](std::optional<uint32_t> of_op, std::optional<uint32_t> of_net,
                       uint64_t rest) {
    NetSpec net = NetOf({"y = TestRandom()"});
    net.ops[0].random_seed = of_op;
    net.random_seed = of_net;
    Workspace workspace({.seed = rest});
    workspace.RunNetOnce(net);
    return Values(workspace.Fetch("y"));
  };
  EXPECT_EQ(draw(5, 6, 7), draw({}, {}, 5));
  EXPECT_EQ(draw({}, 6, 7), draw({}, {}, 6));
}

}  // namespace
}  // namespace doppio
