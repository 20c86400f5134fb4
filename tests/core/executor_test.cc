#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <thread>

#include "doppio/op_context.h"
#include "tests/core/test_operators.h"
#include "tests/core/threads/waiting.h"

namespace doppio {
namespace {

class ExecutorTest : public testing::Test {
 protected:
  ExecutorTest() { workspace_.Feed("x", Vector({1})); }
  ~ExecutorTest() override { on_call = nullptr; }

  Workspace workspace_{{.pool = std::make_shared<ThreadPool>(4)}};
};

TEST_F(ExecutorTest, RunsIndependentOperatorsAtOnce) {
  std::atomic<int> arrived{0};
  on_call = [&](int64_t, OpContext&) { MeetAnother(arrived); };
  workspace_.RunNetOnce(NetOf({"a = TestCall(x)", "b = TestCall(x)"}));
  EXPECT_EQ(arrived, 2);
}

// One thread stays in `a` until the other has run `c`. Whichever end of the list that thread starts
// from, it would come to a `b` first if control inputs were ignored.
TEST_F(ExecutorTest, ControlInputHoldsAnOperatorBackWhileOthersRun) {
  std::atomic<bool> c_ran{false}, a_finished{false};
  std::atomic<int> in_order{0};
  on_call = [&](int64_t id, OpContext&) {
    if (id == 1) WaitUntil([&] { return c_ran.load(); });
    if (id == 1) a_finished = true;
    if (id == 2 && a_finished) ++in_order;
    if (id == 3) c_ran = true;
  };
  NetSpec net = NetOf({"a = TestCall(x) id=1", "b1 = TestCall(x) id=2", "c = TestCall(x) id=3",
                       "b2 = TestCall(x) id=2"});
  net.ops[1].control_inputs = net.ops[3].control_inputs = {"a"};
  Workspace workspace({.pool = std::make_shared<ThreadPool>(2)});
  workspace.Feed("x", Vector({1}));
  workspace.RunNetOnce(net);
  EXPECT_EQ(in_order, 2);
}

TEST_F(ExecutorTest, SimpleNetRunsOnTheCallersThreadInListOrder) {
  const std::thread::id caller = std::this_thread::get_id();
  Numbers order;
  on_call = [&](int64_t id, OpContext&) {
    ASSERT_EQ(std::this_thread::get_id(), caller);
    order.push_back(id);
  };
  NetSpec net = NetOf({"a = TestCall(x) id=1", "b = TestCall(x) id=2", "c = TestCall(x) id=3"});
  net.type = "simple";
  workspace_.RunNetOnce(net);
  EXPECT_EQ(order, Numbers({1, 2, 3}));
}

TEST_F(ExecutorTest, SideEffectDoesNotHappenAfterAnEarlierFailure) {
  std::atomic<int> effects = 0;
  on_call = [&](int64_t id, OpContext&) {
    if (id == 1) throw std::logic_error("not an Error");
    if (id == 2) ++effects;
  };
  const Net net(NetOf({"a = TestCall(x)", "b = TestCall(x) id=1", "c = TestEffect(x) id=2"}));
  for (int run = 0; run < 50; ++run) {
    ExpectThrows([&] { net.Run(workspace_); }, R"((operator 1 of "test"): not an Error)");
  }
  EXPECT_EQ(effects, 0);
}

TEST_F(ExecutorTest, StopsBetweenOperatorsAndInsideLoops) {
  std::stop_source source;
  std::atomic<int64_t> done = 0;
  on_call = [&](int64_t, OpContext& ctx) {
    ctx.ParallelFor(1 << 20, 1, [&](Range part) {
      source.request_stop();
      done += part.size();
    });
  };
  const Net net(NetOf({"a = TestCall(x)", "b = TestCall(a)"}));
  EXPECT_THROW(net.Run(workspace_, {.stop = source.get_token()}), Cancelled);
  EXPECT_LT(done, 1 << 12);

  done = 0;
  EXPECT_THROW(net.Run(workspace_, {.deadline = std::chrono::steady_clock::now()}), Cancelled);
  EXPECT_EQ(done, 0);
  net.Run(workspace_);
  EXPECT_EQ(done, 2 << 20);
}

TEST_F(ExecutorTest, RunWhoseLastOperatorOverrunsIsCancelled) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
  on_call = [&](int64_t, OpContext&) {
    WaitUntil([&] { return std::chrono::steady_clock::now() > deadline; });
  };
  EXPECT_THROW(Net(NetOf({"a = TestCall(x)"})).Run(workspace_, {.deadline = deadline}), Cancelled);
}

// The caller finishes its own branch, and is then the only thread that is free.
TEST_F(ExecutorTest, WaitingCallerHelpsWithItsOwnLoopsAndNoOthers) {
  const auto pool = std::make_shared<ThreadPool>(2);
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int> branches{0};
  std::atomic<bool> helped{false}, helped_a_stranger{false};
  const auto loop = [&](const auto& runner, std::atomic<bool>& flag) {
    runner(1000, 1, [&](Range) {
      if (std::this_thread::get_id() == caller) flag = true;
    });
  };
  on_call = [&](int64_t, OpContext& ctx) {
    MeetAnother(branches);
    if (std::this_thread::get_id() == caller) return;
    while (!helped) loop([&](auto... args) { ctx.ParallelFor(args...); }, helped);
    std::thread([&] {
      for (int i = 0; i < 2000; ++i) {
        loop([&](auto... args) { pool->ParallelFor(args...); }, helped_a_stranger);
      }
    }).join();
  };
  Workspace workspace({.pool = pool});
  workspace.Feed("x", Vector({1}));
  workspace.RunNetOnce(NetOf({"a = TestCall(x)", "b = TestCall(x)"}));
  EXPECT_FALSE(helped_a_stranger);
}

TEST_F(ExecutorTest, WideNetReachesEveryThread) {
  constexpr int kThreads = 12;
  std::atomic<int> arrived{0};
  on_call = [&](int64_t, OpContext&) { Meet(arrived, kThreads); };
  std::vector<std::string> lines;
  for (int i = 0; i < kThreads; ++i) lines.push_back(Text("y", i, " = TestCall(x)"));
  Workspace workspace({.pool = std::make_shared<ThreadPool>(kThreads)});
  workspace.Feed("x", Vector({1}));
  const Net net(NetOf(lines));
  for (int run = 0; run < 5; ++run) {
    arrived = 0;
    net.Run(workspace);
    EXPECT_EQ(arrived, kThreads);
  }
}

TEST_F(ExecutorTest, ObserverSeesEachStep) {
  struct Recorder : Observer {
    void OnStep(const StepEvent& event) override {
      EXPECT_LE(event.begin, event.end);
      steps.push_back(Text(event.type, " ", event.origins[0].output, " ", event.bytes));
    }
    std::vector<std::string> steps;
  } recorder;
  Net(NetOf({"a = TestMix(x)", "b = TestJoin(a, x)"})).Run(workspace_, {.observer = &recorder});
  EXPECT_EQ(recorder.steps, std::vector<std::string>({"TestMix a 16", "TestJoin b 32"}));
}

}  // namespace
}  // namespace doppio
