#include <gtest/gtest.h>

#include <mutex>
#include <thread>

#include "tests/core/test_operators.h"

namespace doppio {
namespace {

// y = x + `weight`, with a placeholder for x in the init net.
Predictor Adder(int64_t weight, const PredictorOptions& options = {}) {
  NetSpec net = NetOf({"t = TestPacked(x, w)", "y = TestView(t)"});
  net.external_inputs = {"x", "w", "unread"};
  return Predictor(MakeModel(NetOf({"x = TestFill()", Text("w = TestFill() value=", weight)}),
                             std::move(net), {}, options),
                   options);
}

Numbers Ask(const Predictor& predictor, const Numbers& x) {
  return Values(predictor.Run({{"x", Vector(x)}}).at("y"));
}

TEST(PredictorTest, TellsInputsFromWeights) {
  const Predictor predictor = Adder(10);
  EXPECT_EQ(predictor.inputs(), std::vector<std::string>({"x"}));
  EXPECT_EQ(Ask(predictor, {1, 2}), Numbers({11, 12}));
  const Tensor one = Vector({1});
  ExpectThrows([&] { predictor.Run({}); }, "the net needs: \"x\"");
  ExpectThrows([&] { predictor.Run({{"x", one}, {"w", one}}); }, "name it in options.inputs");
  ExpectThrows([&] { predictor.Run({{"x", one}, {"z", one}}); }, "no input \"z\"; it needs x");
  EXPECT_EQ(predictor.Run({{"x", one}, {"unread", one}}).size(), 1U);
  EXPECT_EQ(Values(Adder(10, {.inputs = {"w"}}).Run({{"x", one}, {"w", one}}).at("y")),
            Numbers({2}));

  Workspace workspace = predictor.NewWorkspace();
  workspace.Feed("x", one);
  predictor.Run(workspace);
  workspace.Feed("w", one);
  ExpectThrows([&] { predictor.Run(workspace); }, "is a weight");
  ExpectThrows([&] { workspace.Fetch("y"); }, "holds nothing");
}

TEST(PredictorTest, GivenWeightsReplaceThoseThatTheInitNetOnlyFills) {
  const Model model = MakeModel(NetOf({"a = TestFill()", "b = TestMix(b)"}), NetOf({"y = T(a)"}),
                                {{"a", Vector({5})}, {"b", Vector({6})}});
  EXPECT_EQ(Values(model.weights.at("a").tensor()), Numbers({5}));
  EXPECT_EQ(Values(model.weights.at("b").tensor()), Numbers({MixStep(0, 6)}));
}

TEST(PredictorTest, NoticesSwappedNets) {
  ExpectThrows([] { MakeModel(NetOf({"y = TestMix(w)"}), NetOf({"w = TestFill()"})); }, "swapped");
}

TEST(PredictorTest, RequestCannotChangeAWeight) {
  const Predictor predictor(
      {NetOf({"w = TestMix(w, x)", "y = TestView(w)"}), {{"w", Vector({1})}}});
  const Numbers first = Ask(predictor, {2});
  EXPECT_EQ(Ask(predictor, {2}), first);

  const Predictor constant({NetOf({"y = TestView(w)"}), {{"w", Vector({1})}}});
  constant.Run({}).at("y").mutable_values<int64_t>()[0] = 9;
  EXPECT_EQ(Values(constant.Run({}).at("y")), Numbers({1}));
}

TEST(PredictorTest, FoldsConstantsDropsDeadOperatorsAndKeepsNoPackedWeight) {
  const int64_t before = MemoryInUse();
  pack_count = 0;
  const Predictor predictor({NetOf({"v = TestFill() size=10000 value=1", "w = TestJoin(v, v)",
                                    "dead = TestMix(other)", "y = TestPacked(x, w)"}),
                             {}},
                            {.outputs = {"y"}});
  EXPECT_EQ(predictor.net().step_count(), 1U);
  EXPECT_EQ(MemoryInUse(), before);
  EXPECT_EQ(Ask(predictor, {1}), Numbers({20001}));
  EXPECT_EQ(pack_count, 1);
}

TEST(PredictorTest, IntermediatesShareAnArenaThatStaysBounded) {
  const Predictor predictor({NetOf(std::vector<std::string>(50, "x = TestMix(x)")), {}});
  const int64_t before = MemoryInUse();
  for (const size_t size : {1000, 3, 900, 1000, 17}) predictor.Run({{"x", Vector(Numbers(size))}});
  EXPECT_LE(MemoryInUse() - before, 3 * 8000);
}

TEST(PredictorTest, ServesManyThreadsWhileTheNetIsReplaced) {
  std::mutex mutex;
  auto current = std::pair(Adder(0), int64_t{0});
  std::vector<std::thread> threads;
  for (int64_t id = 1; id <= 4; ++id) {
    threads.emplace_back([&, id] {
      for (int64_t i = 0; i < 300; ++i) {
        std::unique_lock lock(mutex);
        if (i % 50 == id) current = {Adder(i), i};
        const auto [predictor, weight] = current;
        lock.unlock();
        const size_t size = 1 + i % 7;
        if (i % 10 == 0) ExpectThrows([&p = predictor] { p.Run({}); }, "has not been fed");
        EXPECT_EQ(Ask(predictor, Numbers(size, id)), Numbers(size, id + weight));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(PredictorTest, RunsAsynchronouslyWithOrWithoutWorkers) {
  for (const int threads : {1, 3}) {
    // Each predictor and its pool are gone from this thread before the answer comes.
    const auto adder = [&] {
      return Adder(10, {.workspace = {.pool = std::make_shared<ThreadPool>(threads)}});
    };
    std::future<TensorMap> answer = adder().RunAsync({{"x", Vector({1})}});
    EXPECT_EQ(Values(answer.get().at("y")), Numbers({11}));

    std::stop_source source;
    source.request_stop();
    const Predictor kept = adder();
    answer = kept.RunAsync({{"x", Vector({1})}}, {.stop = source.get_token()});
    EXPECT_THROW(answer.get(), Cancelled);
  }
}

}  // namespace
}  // namespace doppio
