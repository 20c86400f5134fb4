#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include "doppio/op_context.h"
#include "tests/core/test_operators.h"

namespace doppio {
namespace {

// Returns only if a second thread calls it meanwhile. MinGW's std::latch loses wake-ups.
void MeetAnother(std::atomic<int>& arrived) {
  for (++arrived; arrived < 2;) std::this_thread::yield();
}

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

TEST_F(ExecutorTest, ControlInputsAndSimpleNetsKeepTheOrder) {
  std::mutex mutex;
  Numbers order;
  on_call = [&](int64_t id, OpContext&) {
    const std::lock_guard lock(mutex);
    if (id > 0) order.push_back(id);
  };
  NetSpec controlled = NetOf({"a = TestCall(x) id=1", "b = TestCall(x) id=2", "c = TestCall(x)"});
  NetSpec simple = controlled;
  controlled.ops[1].control_inputs = {"a"};
  simple.type = "simple";
  for (int run = 0; run < 200; ++run) {
    order.clear();
    workspace_.RunNetOnce(run % 2 == 0 ? controlled : simple);
    ASSERT_EQ(order, Numbers({1, 2}));
  }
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

TEST(ThreadPoolTest, NestedLoopsOfManyCallersCoverEachIndexOnce) {
  ThreadPool pool(3);
  std::vector<std::thread> callers;
  for (int64_t grain = 1; grain <= 4; ++grain) {
    callers.emplace_back([&pool, grain] {
      for (const int64_t rows : {0, 1, 5, 101}) {
        std::vector<int> visits(rows * 50);
        pool.ParallelFor(rows, grain, [&](Range part) {
          EXPECT_EQ(part.begin % grain, 0);
          const std::span<int> mine = part.Of(std::span(visits), 50);
          pool.ParallelFor(std::ssize(mine), 7, [&](Range inner) {
            for (int& count : inner.Of(mine)) ++count;
          });
        });
        EXPECT_EQ(std::ranges::count(visits, 1), rows * 50);
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
}

TEST(ThreadPoolTest, WorkerJoinsALoopWhoseOwnerWaitsForIt) {
  ThreadPool pool(2);
  for (int round = 0; round < 20; ++round) {
    std::atomic<int> arrived{0};
    std::thread::id threads[2];
    pool.ParallelFor(2, 1, [&](Range part) {
      threads[part.begin] = std::this_thread::get_id();
      MeetAnother(arrived);
    });
    EXPECT_NE(threads[0], threads[1]);
  }
}

TEST(ThreadPoolTest, LoopsBeyondTheBoardStillCoverTheirIndices) {
  ThreadPool pool(2);
  std::atomic<int> visits{0};
  const std::function<void(int)> nest = [&](int depth) {
    pool.ParallelFor(2, 1, [&](Range part) {
      visits += static_cast<int>(part.size());
      if (part.begin == 0 && depth > 1) nest(depth - 1);
    });
  };
  nest(100);
  EXPECT_EQ(visits, 200);
}

TEST(ThreadPoolTest, LoopRethrowsAnyThreadsFailure) {
  ThreadPool pool(3);
  ExpectThrows(
      [&] { pool.ParallelFor(1000, 1, [](Range part) { DOPPIO_CHECK(part.end < 1000, "last"); }); },
      "last");
  std::atomic<int64_t> covered{0};
  pool.ParallelFor(1000, 1, [&](Range part) { covered += part.size(); });
  EXPECT_EQ(covered, 1000);
  ExpectThrows([] { ThreadPool(0).threads(); }, "from 1 to 1024");
}

}  // namespace
}  // namespace doppio
