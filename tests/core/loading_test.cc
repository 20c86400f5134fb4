#include <gtest/gtest.h>

#include <algorithm>

#include "doppio/graph.h"
#include "doppio/operator.h"
#include "tests/core/test_operators.h"

namespace doppio {
namespace {

struct TestArguments {
  enum class Mode : uint8_t { kConstant, kReflect };
  float max = 1.5f;
  int64_t count = 0;
  Numbers axes;
  Mode mode = Mode::kConstant;

  void Validate() const { DOPPIO_CHECK(count >= 0, "count is negative"); }
  void Run(OpContext& ctx) const {
    ctx.SetOutput(0, Vector({static_cast<int64_t>(max), count, std::ssize(axes),
                             static_cast<int64_t>(mode)}));
  }
};
DOPPIO_OPERATOR(TestArguments)
    .AlsoNamed("TestOtherName")
    .Arg("max", &TestArguments::max, "")
    .Arg("count", &TestArguments::count, "")
    .Arg("axes", &TestArguments::axes, "")
    .ChoiceArg("mode", &TestArguments::mode, {"constant", "reflect"}, "")
    .Output("Y", "");

void ExpectRejected(const NetSpec& net, std::string_view text) {
  ExpectThrows([&] { Net(net).name(); }, text);
}

TEST(LoadingTest, MisspeltOperatorGetsFileLineAndSuggestion) {
  ExpectRejected(ParseNet("name: 'n'\nop { type: 'TestMxi' name: 'm' }", "a.pbtxt"),
                 R"(a.pbtxt:2: TestMxi "m" (operator 0 of "n"): there is no operator "TestMxi"; )"
                 R"(did you mean "TestMix"?)");
  ExpectRejected(NetOf({"y = Publish(x)"}), "there is no operator");
}

TEST(LoadingTest, ArgumentErrorGetsTheArgumentsLine) {
  ExpectRejected(
      ParseNet("op { type: 'TestArguments' output: 'y'\n\n arg { name: 'mxa' f: 1 } }", "a"),
      R"(a:3: TestArguments (operator 0): it has no argument "mxa"; did you mean "max"?)");
}

TEST(LoadingTest, UnknownArgumentsPassUnlessTheOperatorIsNative) {
  OpTester("TestOtherName")
      .Arg("cudnn_exhaustive_search", 1)
      .Arg("max", 2.0f)
      .Arg("mxa", 3.0f)
      .Expect<int64_t>("Y", {4}, {2, 0, 0, 0});
  OpTester("TestRandom").Arg("anything", 1).ExpectLoadError("it takes none");
}

TEST(LoadingTest, ConvertsArgumentsOnlyWhenExact) {
  OpTester("TestArguments")
      .Arg("max", 3)
      .Arg("count", 2.0f)
      .Arg("axes", 1)
      .Arg("mode", "reflect")
      .Expect<int64_t>("Y", {4}, {3, 2, 1, 1});
  OpTester("TestArguments").Arg("count", 2.5f).ExpectLoadError("needs an integer");
  OpTester("TestArguments").Arg("max", 16777217).ExpectLoadError("no float equals 16777217");
  OpTester("TestArguments").Arg("max", "1").ExpectLoadError("but has `s`");
  OpTester("TestArguments").Arg("mode", "reflcet").ExpectLoadError("one of constant, reflect; did");
  OpTester("TestArguments").Arg("count", -1).ExpectLoadError("count is negative");
}

TEST(LoadingTest, RepeatedArgumentMustAgree) {
  EXPECT_EQ(Net(NetOf({"y = TestFill() size=2 size=2"})).step_count(), 1U);
  ExpectRejected(NetOf({"y = TestFill() size=2 size=3"}), "given twice");
}

TEST(LoadingTest, ExplainsCountsAndInPlaceUse) {
  ExpectRejected(NetOf({"y = TestPacked(x)"}), "it takes 2 inputs (X, W) but has 1");
  ExpectRejected(NetOf({"y = TestMix()"}), "it takes at least 1 input");
  ExpectRejected(NetOf({"x = TestPacked(x, w)"}), R"(cannot work in place: "x" is both)");
}

TEST(LoadingTest, ChecksTheNetsOwnNames) {
  NetSpec net = NetOf({"score = TestMix(x)", "z = TestMix(x)"});
  net.type = "dags";
  ExpectRejected(net, R"(did you mean "dag"?)");
  net.type = "dag";
  net.external_outputs = {"scores"};
  ExpectRejected(net, R"(the output "scores" is never produced; did you mean "score"?)");
  net.external_outputs.clear();
  net.ops[1].control_inputs = {"scoer"};
  ExpectRejected(net, R"(control_input "scoer" is no blob of this net; did you mean "score"?)");
}

TEST(LoadingTest, ListsEveryProblemOnRequest) {
  std::vector<Problem> problems;
  Graph graph(NetOf({"a = Nothing(x)", "b = TestMix(a) slat=1", "c = TestMix(x) other=1"}),
              {.problems = &problems});
  graph.Values()[0]->type = TensorType{DType::kFloat, {2}};
  InferTypes(graph, &problems);
  ASSERT_EQ(problems.size(), 4U);
  EXPECT_EQ(problems[0].kind, Problem::Kind::kUnknownOperator);
  EXPECT_EQ(problems[2].kind, Problem::Kind::kNote);
  EXPECT_NE(problems[3].message.find(R"(must be int64, but "x" is float[2])"), std::string::npos);
}

TEST(LoadingTest, LeavesOutWhatDoesNotLoadUnlessItIsNeeded) {
  const NetSpec training =
      NetOf({"y = TestMix(x, w)", "loss = Unheard(y, label)", "z = TestMix(loss) slat=1",
             "g = TestMixGradient(z)", "w = Adagrad(w, g)", "CloseBlobsQueue(queue)"});
  for (const bool rewrite : {false, true}) {
    const Net forward(training, {.fetch = std::vector<std::string>{"y"}, .rewrite = rewrite});
    EXPECT_EQ(forward.inputs(), std::vector<std::string>({"x", "w"}));
    EXPECT_EQ(forward.step_count(), 1U);
  }
  const auto fetch = [](const NetSpec& net, const char* name) {
    return [=] { const Net compiled(net, {.fetch = std::vector<std::string>{name}}); };
  };
  ExpectThrows(fetch(training, "w"), R"(there is no operator "Unheard")");
  ExpectThrows(fetch(NetOf({"g = FCGradient(x)"}), "g"), "it is for training");
  EXPECT_THROW(fetch(NetOf({"g = FCGradient(x)"}), "g")(), Unsupported);
  // These may have effects, or feed an operator that has.
  ExpectThrows(fetch(NetOf({"y = TestMix(x)", "Unheard(y)"}), "y"), "Unheard");
  ExpectThrows(fetch(NetOf({"y = TestMix(x)", "a = Unheard(x)", "b = TestEffect(a)"}), "y"),
               "Unheard");
  ExpectThrows(fetch(NetOf({"y = TestAlias(x)", "x = Unheard(x)"}), "y"), "Unheard");

  std::vector<Problem> problems;
  const Graph graph(training, {.fetch = std::vector<std::string>{"y"}, .problems = &problems});
  ASSERT_EQ(problems.size(), 5U);
  for (const Problem& problem : problems) EXPECT_EQ(problem.kind, Problem::Kind::kNote);
}

TEST(LoadingTest, DefaultOutputsAreTheFinalValuesThatNothingReads) {
  EXPECT_EQ(DefaultOutputs(NetOf({"a = T(x)", "b = T(a)", "b = T(b)", "c = T(a)"})),
            std::vector<std::string>({"b", "c"}));
}

TEST(LoadingTest, RunsAVeryLongAndAVeryWideNet) {
  constexpr int kCount = 100000;
  NetSpec net = NetOf({"x = TestMix(x)"});
  net.ops.resize(kCount / 2, net.ops[0]);
  OpSpec join{"TestJoin", {}, {"y"}};
  for (int i = 0; i < kCount / 2; ++i) {
    net.ops.push_back({"TestMix", {"x"}, {join.inputs.emplace_back(Text("t", i))}});
  }
  net.ops.push_back(std::move(join));
  int64_t want = 5;
  for (int i = 0; i <= kCount / 2; ++i) want = MixStep(0, want);
  EXPECT_EQ(Values(Predictor({std::move(net), {}}).Run({{"x", Vector({5})}}).at("y")),
            Numbers(kCount / 2, want));
}

TEST(RegistryTest, ReportsDefaultsAndHidesInternalOperators) {
  const Schema& schema = *FindSchema("TestOtherName");
  EXPECT_EQ(schema.DefaultOf(schema.args[0]), "1.5");
  EXPECT_EQ(schema.DefaultOf(schema.args[3]), "\"constant\"");
  EXPECT_EQ(std::ranges::count(OperatorNames(), "Publish"), 0);
}

}  // namespace
}  // namespace doppio
