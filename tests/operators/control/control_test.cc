#include <gtest/gtest.h>

#include <chrono>

#include "doppio/limits.h"
#include "doppio/operator.h"
#include "doppio/predictor.h"
#include "doppio/run_options.h"
#include "doppio/testing/op_tester.h"
#include "doppio/workspace.h"

namespace doppio {
namespace {

struct TestIncrement {
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, ctx.InputType(0)); }
  void Run(OpContext& ctx) const {
    int64_t* to = ctx.Output<int64_t>(0).data();
    for (const int64_t value : ctx.Input<int64_t>(0)) *to++ = value + 1;
  }
};
DOPPIO_OPERATOR(TestIncrement)
    .Doc("Adds 1.")
    .Input("X", types::kInt64, "Numbers.")
    .Output("Y", "The next ones.")
    .AllowInPlace("X", "Y");

struct TestBelowFive {
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, DType::kBool, {}); }
  void Run(OpContext& ctx) const { ctx.Output<bool>(0)[0] = ctx.Input<int64_t>(0)[0] < 5; }
};
DOPPIO_OPERATOR(TestBelowFive)
    .Doc("Compares with 5.")
    .Input("X", types::kInt64, "A number.")
    .Output("Y", "X < 5.");

struct TestDraw {
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, DType::kInt64, {}); }
  void Run(OpContext& ctx) const {
    ctx.Output<int64_t>(0)[0] = static_cast<int64_t>(ctx.RandomKey());
  }
};
DOPPIO_OPERATOR(TestDraw).Doc("Draws a number.").Output("Y", "The number.").Traits(kRandom);

// Uses names that it does not list, as Load does with load_all.
struct TestCopyByName {
  void Run(OpContext& ctx) const {
    ctx.workspace().Feed("hidden_out", ctx.workspace().Fetch("hidden_in"));
  }
};
DOPPIO_OPERATOR(TestCopyByName).Doc("Copies a blob.").Traits(kUnlistedBlobs | kSideEffects);

using Names = std::vector<std::string>;

OpSpec Op(std::string type, Names inputs, Names outputs, std::vector<Argument> args = {}) {
  return {std::move(type), std::move(inputs), std::move(outputs), std::move(args)};
}
OpSpec Increment(const char* from, const char* to) { return Op("TestIncrement", {from}, {to}); }
Argument Nested(const char* name, std::vector<OpSpec> ops) {
  return Argument::Net(name, {.ops = std::move(ops)});
}
Tensor Number(int64_t value) { return Tensor::From<int64_t>({value}, {}); }
Tensor Flag(bool value) { return Tensor::From<bool>({value}, {}); }
int64_t NumberIn(const Workspace& workspace, const char* name) {
  return workspace.Fetch(name).values<int64_t>()[0];
}

TEST(IfTest, RunsOneBranchAndKeepsWhatItLeavesUnwritten) {
  const Net net({.ops = {Op("If", {"c"}, {"y"},
                            {Nested("then_net", {Increment("x", "y"), Increment("z", "z")}),
                             Nested("else_net", {Increment("z", "y"), Increment("y", "new")})})}});
  Workspace workspace;
  workspace.Feed("x", Number(1));
  workspace.Feed("z", Number(10));
  workspace.Feed("c", Flag(true));
  net.Run(workspace);
  EXPECT_EQ(NumberIn(workspace, "y"), 2);
  EXPECT_EQ(NumberIn(workspace, "z"), 11);
  EXPECT_TRUE(workspace.GetBlob("new").empty());
  workspace.Feed("c", Flag(false));
  net.Run(workspace);
  EXPECT_EQ(NumberIn(workspace, "y"), 12);
  EXPECT_EQ(NumberIn(workspace, "z"), 11);
  EXPECT_EQ(NumberIn(workspace, "new"), 13);
}

TEST(IfTest, WaitsForBlobsThatItDoesNotList) {
  const Net net({.type = "dag",
                 .ops = {Increment("x", "x"), Increment("x", "big"),
                         Op("If", {"c"}, {}, {Nested("then_net", {Increment("big", "y")})}),
                         Increment("big", "big"), Increment("y", "z")}},
                {.fetch = Names{"x", "z", "big"}});
  Workspace workspace({.pool = std::make_shared<ThreadPool>(3)});
  workspace.Feed("c", Flag(true));
  workspace.Feed("x", RandomTensor({DType::kInt64, {50000}}, 0, 0));
  for (int run = 1; run <= 20; ++run) {
    net.Run(workspace);
    EXPECT_EQ(workspace.Fetch("z").values<int64_t>().back(), run + 3);
  }
}

TEST(IfTest, KeepsNothingOfAnEarlierRequest) {
  const NetSpec spec{.ops = {Op("If", {"c"}, {"y"}, {Nested("then_net", {Increment("w", "y")})})}};
  const Predictor predictor({spec, {{"w", Number(4)}}});
  EXPECT_EQ(predictor.Run({{"c", Flag(true)}}).at("y").values<int64_t>()[0], 5);
  EXPECT_FALSE(predictor.Run({{"c", Flag(false)}}).contains("y"));
}

TEST(IfTest, GivesTheResultsOfItsBranchesByDefault) {
  const Argument branch = Nested("then_net", {Increment("a", "t"), Increment("t", "y")});
  const Predictor predictor({{.ops = {Increment("x", "a"), Op("If", {"c"}, {}, {branch})}}, {}});
  EXPECT_EQ(predictor.outputs(), Names{"y"});
  EXPECT_EQ(predictor.Run({{"c", Flag(true)}, {"x", Number(4)}}).at("y").values<int64_t>()[0], 7);
}

TEST(IfTest, TakesAnInputThatOnlyAnUnneededBranchReads) {
  const NetSpec spec{.ops = {Op("If", {"c"}, {}, {Nested("then_net", {Increment("v", "w")})}),
                             Increment("x", "y")}};
  const Predictor predictor({spec, {}}, {.outputs = {"y"}});
  const TensorMap outputs = predictor.Run({{"c", Flag(true)}, {"v", Number(1)}, {"x", Number(4)}});
  EXPECT_EQ(outputs.at("y").values<int64_t>()[0], 5);
}

TEST(IfTest, NeverChangesATensorThatTheCallerKeeps) {
  const Net net({.ops = {Op("If", {"c"}, {}, {Nested("then_net", {Increment("x", "x")})})}});
  Workspace workspace;
  workspace.Feed("x", Number(0));
  std::vector<std::pair<Tensor, int64_t>> kept;
  int64_t want = 0;
  for (int run = 0; run < 30; ++run) {
    workspace.Feed("c", Flag(run % 3 != 0));
    net.Run(workspace);
    if (run % 3 != 0) ++want;
    EXPECT_EQ(NumberIn(workspace, "x"), want);
    if (run % 4 == 0) kept.emplace_back(workspace.Fetch("x"), want);
  }
  for (const auto& [tensor, value] : kept) EXPECT_EQ(tensor.values<int64_t>()[0], value);
}

TEST(IfTest, LeavesAWorkspacesBlobWhereItIsUnlessABranchWritesIt) {
  const Net net({.ops = {Op("If", {"c"}, {}, {Nested("then_net", {Increment("x", "x")})})}});
  Workspace workspace;
  workspace.Feed("c", Flag(false));
  workspace.Feed("x", Number(3));
  const int64_t* const place = workspace.Fetch("x").values<int64_t>().data();
  net.Run(workspace);
  EXPECT_EQ(workspace.Fetch("x").values<int64_t>().data(), place);
}

TEST(IfTest, LetsABranchUseBlobsByName) {
  Workspace workspace;
  workspace.Feed("c", Flag(true));
  workspace.Feed("hidden_in", Number(7));
  workspace.RunNetOnce(
      {.ops = {Op("If", {"c"}, {}, {Nested("then_net", {Op("TestCopyByName", {}, {})})}),
               Increment("hidden_out", "y")}});
  EXPECT_EQ(NumberIn(workspace, "y"), 8);
}

TEST(IfTest, DrawsFreshNumbersThatASeedRepeats) {
  const Net net({.ops = {Op("If", {"c"}, {}, {Nested("then_net", {Op("TestDraw", {}, {"y"})})})}});
  std::vector<int64_t> drawn;
  for (int attempt = 0; attempt < 2; ++attempt) {
    Workspace workspace({.seed = 3});
    workspace.Feed("c", Flag(true));
    for (int run = 0; run < 2; ++run) {
      net.Run(workspace);
      drawn.push_back(NumberIn(workspace, "y"));
    }
  }
  EXPECT_NE(drawn[0], drawn[1]);
  EXPECT_EQ(drawn, (std::vector{drawn[0], drawn[1], drawn[0], drawn[1]}));
}

TEST(IfTest, RejectsBadConditionsBranchesAndDepth) {
  OpTester("If")
      .Arg(Nested("then_net", {}))
      .Input<int32_t>("c", {}, {1})
      .ExpectError("\"c\" must be one bool but holds int32");
  OpTester("If").ExpectLoadError("then_net");
  OpTester("If")
      .Arg(Nested("then_net", {Op("Iff", {}, {})}))
      .ExpectLoadError("no operator \"Iff\"");
  OpSpec op = Increment("x", "x");
  for (int depth = 0; depth < kMaxNesting; ++depth)
    op = Op("If", {"c"}, {}, {Nested("then_net", {op})});
  EXPECT_EQ(Net({.ops = {op}}).outputs(), Names{"x"});
  OpTester("If").Arg(Nested("then_net", {op})).ExpectLoadError("nested more than");
}

TEST(WhileTest, TakesAConditionThatOnlyItsNetWrites) {
  const NetSpec spec{.ops = {Op("While", {"c"}, {},
                                {Nested("cond_net", {Op("TestBelowFive", {"i"}, {"c"})}),
                                 Nested("loop_net", {Increment("i", "i"), Increment("n", "n")})})},
                     .external_outputs = {"n"}};
  const Predictor predictor({spec, {{"n", Number(100)}}});
  EXPECT_EQ(predictor.inputs(), Names{"i"});
  for (const auto& [start, want] : {std::pair(2, 103), {9, 100}, {0, 105}}) {
    const int64_t borrowed[] = {start};
    const TensorMap outputs = predictor.Run({{"i", Tensor::Borrow<int64_t>(borrowed, {})}});
    EXPECT_EQ(outputs.at("n").values<int64_t>()[0], want);
    EXPECT_EQ(borrowed[0], start);
  }
}

TEST(WhileTest, LetsTheBodyWriteTheCondition) {
  Workspace workspace;
  workspace.Feed("c", Flag(true));
  workspace.RunOperatorOnce(
      Op("While", {"c"}, {"c"},
         {Nested("loop_net", {Op("Iter", {}, {"i"}), Op("TestBelowFive", {"i"}, {"c"})})}));
  EXPECT_EQ(NumberIn(workspace, "i"), 5);
}

TEST(WhileTest, StopsAnEndlessLoopAtTheDeadline) {
  const Net net({.ops = {Op("While", {"c"}, {"c"}, {Nested("loop_net", {})})}});
  Workspace workspace;
  workspace.Feed("c", Flag(true));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(10);
  EXPECT_THROW(net.Run(workspace, {.deadline = deadline}), Cancelled);
  workspace.Feed("c", Flag(false));
  net.Run(workspace);
}

OpSpec Do(Names inputs, Names outputs, Names inner, std::vector<int64_t> places,
          std::vector<OpSpec> ops, bool reuse = false) {
  inputs.push_back("scope");
  outputs.push_back("scope");
  return Op("Do", inputs, outputs,
            {Nested("net", ops), Argument::Strings("inner_blobs", inner),
             Argument::Ints("outer_blobs_idx", places), Argument::Int("reuse_workspace", reuse)});
}

TEST(DoTest, BindsNamesHidesLocalsAndUsesConstantMemory) {
  Workspace workspace;
  workspace.RunOperatorOnce(Op("CreateScope", {}, {"scope"}));
  workspace.RunOperatorOnce(Op("HasScope", {"scope"}, {"used"}));
  ExpectNear(workspace.Fetch("used"), MakeTensor<bool>({1}, {false}));
  workspace.Feed("x", RandomTensor({DType::kInt64, {10000}}, 1, 1));
  const Net net(
      {.ops = {Do({"x"}, {"y"}, {"b", "a"}, {1, 0}, {Increment("a", "x"), Increment("x", "b")}),
               Op("HasScope", {"scope"}, {"used"})}});
  for (int run = 0; run < 2; ++run) net.Run(workspace);
  const int64_t memory = MemoryInUse();
  for (int run = 0; run < 30; ++run) net.Run(workspace);
  EXPECT_EQ(MemoryInUse(), memory);
  EXPECT_EQ(NumberIn(workspace, "x"), 1);
  EXPECT_EQ(NumberIn(workspace, "y"), 3);
  EXPECT_EQ(workspace.Blobs(), (Names{"scope", "used", "x", "y"}));
  EXPECT_TRUE(workspace.Fetch("used").values<bool>()[0]);
}

TEST(DoTest, KeepsLocalsOnlyInAReusedWorkspace) {
  for (const bool reuse : {false, true}) {
    Workspace workspace;
    const OpSpec op =
        Do({}, {"y"}, {"b"}, {0}, {Op("Iter", {}, {"n"}), Increment("n", "b")}, reuse);
    workspace.RunNetOnce({.ops = {Op("CreateScope", {}, {"scope"}), op, op, op}});
    EXPECT_EQ(NumberIn(workspace, "y"), reuse ? 4 : 2);
  }
}

TEST(DoTest, StartsEachRunWithoutLocals) {
  Workspace workspace;
  const Net net({.ops = {Op("CreateScope", {}, {"scope"}),
                         Do({}, {"y"}, {"b"}, {0}, {Op("Iter", {}, {"n"}), Increment("n", "b")})}});
  for (int run = 0; run < 4; ++run) {
    net.Run(workspace);
    EXPECT_EQ(NumberIn(workspace, "y"), 2);
  }
}

TEST(DoTest, WritesThroughABlobThatIsListedAsAnInput) {
  Workspace workspace;
  workspace.Feed("x", Number(1));
  workspace.RunNetOnce({.ops = {Op("CreateScope", {}, {"scope"}),
                                Do({"x"}, {}, {"a"}, {0}, {Increment("a", "a")})}});
  EXPECT_EQ(NumberIn(workspace, "x"), 2);
}

TEST(DoTest, RejectsBadBindings) {
  const auto expect = [](const OpSpec& op, const char* text) {
    ExpectThrows([&] { Workspace().RunOperatorOnce(op); }, text);
  };
  expect(Do({"x"}, {"y"}, {"a"}, {0}, {}), "\"y\" is not bound");
  expect(Do({"x"}, {"x"}, {"a", "b"}, {0, 1}, {}), "\"x\" is bound twice");
  expect(Do({"x"}, {"y"}, {"a", "a"}, {0, 1}, {}), "\"a\" is bound twice");
  expect(Do({"x"}, {}, {"a"}, {1}, {}), "outer_blobs_idx has 1");
  expect(Do({"x"}, {}, {"a"}, {}, {}), "1 inner_blobs but 0");
  expect(Do({"x"}, {}, {"a"}, {0}, {Increment("x", "a")}), "reads \"x\", which is not one of");
}

TEST(CounterTest, CountsInListOrder) {
  const auto use = [](const char* type, const char* output) {
    return Op(type, {"counter"}, {output});
  };
  const Net net({.ops = {Op("CreateCounter", {}, {"counter"}, {Argument::Int("init_count", 1)}),
                         use("CountDown", "first"), use("CheckCounterDone", "done"),
                         use("CountDown", "unread"), use("CountUp", "before"),
                         Op("ResetCounter", {"counter"}, {}, {Argument::Int("init_count", 9)}),
                         use("RetrieveCount", "count")}},
                {.fetch = Names{"first", "done", "before", "count"}});
  Workspace workspace;
  for (int run = 0; run < 2; ++run) {
    net.Run(workspace);
    EXPECT_FALSE(workspace.Fetch("first").values<bool>()[0]);
    EXPECT_TRUE(workspace.Fetch("done").values<bool>()[0]);
    EXPECT_EQ(NumberIn(workspace, "before"), -1);
    EXPECT_EQ(NumberIn(workspace, "count"), 9);
  }
  OpTester("CreateCounter").Arg("init_count", -1).ExpectLoadError("must not be negative");
}

TEST(CounterTest, IterCountsInPlace) {
  Workspace workspace;
  workspace.Feed("i", Number(3));
  workspace.RunNetOnce({.ops = {Op("CreateMutex", {}, {"mutex"}), Op("Iter", {"i"}, {"i"}),
                                Op("AtomicIter", {"mutex", "i"}, {"i"})}});
  EXPECT_EQ(NumberIn(workspace, "i"), 5);
  ExpectThrows([&] { workspace.RunOperatorOnce(Op("Iter", {"i"}, {"j"})); }, "must work in place");
  workspace.Feed("i", Number(std::numeric_limits<int64_t>::max()));
  ExpectThrows([&] { workspace.RunOperatorOnce(Op("Iter", {"i"}, {"i"})); }, "overflow");
}

TEST(AssertTest, NamesTheFirstFalseElement) {
  EXPECT_TRUE(OpTester("Assert").Input<bool>("X", {2}, {true, true}).Run().empty());
  OpTester("Assert")
      .Arg("error_msg", "no clicks")
      .Input<int32_t>("X", {3}, {4, 0, 0})
      .ExpectError("element 1 is false: no clicks");
}

}  // namespace
}  // namespace doppio
