#include <gtest/gtest.h>

#include "tests/core/test_operators.h"

namespace doppio {
namespace {

Predictor Joiner(const std::string& output = "y", const PredictorOptions& options = {}) {
  return Predictor({NetOf({"h = TestView(a)", output + " = TestJoin(h, b)"}), {}}, options);
}

class ReusedWorkspaceTest : public testing::Test {
 protected:
  ReusedWorkspaceTest() { FeedAll(1, 2); }

  void FeedAll(int64_t a, int64_t b) {
    workspace_.Feed("a", Vector({a}));
    workspace_.Feed("b", Vector({b}));
  }
  Numbers Run() {
    predictor_.Run(workspace_);
    return Values(workspace_.Fetch("y"));
  }
  void ExpectRefused(std::string_view message) {
    ExpectThrows([&] { Run(); }, message);
  }

  const Predictor predictor_ = Joiner();
  Workspace workspace_ = predictor_.NewWorkspace();
};

TEST_F(ReusedWorkspaceTest, ARequestFeedsAllInputsOrNone) {
  EXPECT_EQ(Run(), Numbers({1, 2}));
  EXPECT_EQ(Run(), Numbers({1, 2}));
  workspace_.Feed("a", Vector({3}));
  ExpectRefused("\"b\" has not been fed");
  ExpectRefused("earlier request");  // Feeding none would repeat the mixed request.
  workspace_.Feed("b", Vector({4}));
  ExpectRefused("\"a\" has not been fed");
  FeedAll(5, 6);
  EXPECT_EQ(Run(), Numbers({5, 6}));
}

TEST_F(ReusedWorkspaceTest, TwoIncompleteRequestsDoNotMakeAWholeOne) {
  workspace_.RemoveBlob("b");
  ExpectRefused("\"b\" has not been fed");
  workspace_.Feed("b", Vector({2}));
  ExpectRefused("\"a\" has not been fed");
}

TEST_F(ReusedWorkspaceTest, WritingInPlaceOrFeedingTheSameMemoryIsFeeding) {
  Tensor& a = workspace_.CreateBlob("a").mutable_tensor();
  Numbers b = {2};
  for (int64_t i = 0; i < 3; ++i) {
    a.mutable_values<int64_t>()[0] = b[0] = i;
    workspace_.Feed("b", Tensor::Borrow<int64_t>(b, {1}));
    EXPECT_EQ(Run(), Numbers({i, i}));
  }
  a.mutable_values<int64_t>()[0] = 9;
  ExpectRefused("\"b\" has not been fed");
}

TEST_F(ReusedWorkspaceTest, AStrayNameFailsOnlyItsOwnRequest) {
  for (int round = 0; round < 2; ++round) {
    FeedAll(1, 2);
    workspace_.Feed("bb", Vector({0}));
    ExpectRefused("no input \"bb\"");
    FeedAll(3, 4);
    EXPECT_EQ(Run(), Numbers({3, 4}));
  }
}

TEST_F(ReusedWorkspaceTest, ServesAModelWithOtherOutputsNext) {
  Run();
  FeedAll(3, 4);
  Joiner("z").Run(workspace_);
  EXPECT_EQ(Values(workspace_.Fetch("z")), Numbers({3, 4}));
}

TEST_F(ReusedWorkspaceTest, ABlobThatTheNetComputesCannotBeFed) {
  for (const std::string name : {"h", "y"}) {
    FeedAll(1, 2);
    workspace_.Feed(name, Vector({7}));
    ExpectRefused("the net computes \"" + name);
    const Tensor one = Vector({1});
    ExpectThrows([&] { predictor_.Run({{"a", one}, {"b", one}, {name, one}}); }, "computes");
  }
}

TEST(RequestsTest, NamingAComputedBlobAsAnInputCutsTheNetThere) {
  const Predictor cut = Joiner("y", {.inputs = {"h"}});
  EXPECT_EQ(cut.inputs(), std::vector<std::string>({"h", "b"}));
  EXPECT_EQ(cut.outputs(), std::vector<std::string>({"y"}));
  EXPECT_EQ(Values(cut.Run({{"h", Vector({7})}, {"b", Vector({2})}}).at("y")), Numbers({7, 2}));

  const Predictor reader(
      {NetOf({"data, label = TensorProtosDBInput(db)", "y = TestView(data)"}), {}},
      {.inputs = {"data"}, .outputs = {"y"}});
  EXPECT_EQ(Values(reader.Run({{"data", Vector({3})}}).at("y")), Numbers({3}));

  const Predictor twice({NetOf({"h = TestMix(a)", "h = TestMix(h)", "y = TestView(h)"}), {}},
                        {.inputs = {"h"}});
  ExpectThrows([&] { twice.Run({{"a", Vector({1})}, {"h", Vector({1})}}); }, "computes \"h\"");
}

TEST(RequestsTest, AnInputThatTheNetWritesDoesNotCountAsFed) {
  const Predictor predictor({NetOf({"a = TestMix(a, b)"}), {}});
  Workspace workspace = predictor.NewWorkspace();
  workspace.Feed("a", Vector({1}));
  workspace.Feed("b", Vector({2}));
  for (int run = 0; run < 3; ++run) predictor.Run(workspace);
  workspace.Feed("b", Vector({2}));
  ExpectThrows([&] { predictor.Run(workspace); }, "\"a\" has not been fed");
}

TEST(ExpectedInputsTest, AreAllThatTheNetMayNeed) {
  ExpectThrows([] { Joiner("y", {.expected_inputs = {{"a"}}}); }, "the net reads \"b\", which is");
  ExpectThrows([] { Joiner("y", {.expected_inputs = {{"a"}, {"b"}, {"c"}}}); }, "no input \"c\"");
}

TEST(ExpectedInputsTest, HoldRequestsToTheirTypes) {
  const Predictor predictor =
      Joiner("y", {.expected_inputs = {{"a", DType::kInt64, Shape{2}}, {"b"}}});
  const Tensor one = Vector({1}), two = Vector({1, 2});
  EXPECT_EQ(predictor.Run({{"a", two}, {"b", one}}).at("y").size(), 3);
  ExpectThrows([&] { predictor.Run({{"a", one}, {"b", one}}); }, "must be int64[2], but is");
  Workspace workspace = predictor.NewWorkspace();
  workspace.Feed("a", one);
  workspace.Feed("b", one);
  ExpectThrows([&] { predictor.Run(workspace); }, "must be int64[2], but is");
}

}  // namespace
}  // namespace doppio
