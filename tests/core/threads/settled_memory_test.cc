#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "doppio/detail/buffer.h"
#include "doppio/op_context.h"
#include "tests/core/test_operators.h"
#include "tests/core/threads/waiting.h"

namespace doppio {
namespace {

constexpr size_t kSmall = 100, kHuge = 200'000;  // Elements of 8 bytes.

class SettledMemoryTest : public testing::Test {
 protected:
  SettledMemoryTest() {
    on_call = [](int64_t, OpContext& ctx) { const Scratch<int64_t> copy(ctx.InputType(0).size()); };
  }
  ~SettledMemoryTest() override {
    on_call = nullptr;
    SetMemoryLimits(limits_);
  }

  static Tensor Batch(size_t size) { return Vector(Numbers(size, 1)); }
  int64_t Used() const { return MemoryInUse() - before_; }

  const MemoryLimits limits_ = GetMemoryLimits();
  const int64_t before_ = MemoryInUse();
  const Predictor predictor_{
      {NetOf({"a = TestCall(x)", "b = TestJoin(a, a)", "c = TestView(b)", "y = TestCall(c)"}), {}},
      {.workspace = {.pool = std::make_shared<ThreadPool>(1)}}};
};

TEST_F(SettledMemoryTest, WorkspaceShrinksAfterHugeBatchesButNotBetweenThem) {
  Workspace workspace = predictor_.NewWorkspace();
  const auto run = [&](size_t size, int times) {
    for (int i = 0; i < times; ++i) {
      workspace.Feed("x", Batch(size));
      predictor_.Run(workspace);
      ASSERT_EQ(Values(workspace.Fetch("y")), Numbers(2 * size, 1));
    }
  };
  run(kSmall, 2);
  const int64_t settled = Used();
  for (int round = 0; round < 3; ++round) {
    run(kHuge, 1);
    run(kSmall, 10);
    EXPECT_GT(Used(), 100 * settled);
  }
  run(kSmall, 10);
  EXPECT_LE(Used(), settled * 6 / 5);
}

TEST_F(SettledMemoryTest, SmallRequestsFreeTheWorkspacesOfABurst) {
  predictor_.Run({{"x", Batch(kSmall)}});
  const int64_t settled = Used();
  std::atomic<int> arrived{0};
  const auto plain = std::exchange(on_call, [&](int64_t, OpContext&) { Meet(arrived, 4); });
  std::vector<std::thread> burst(4);
  for (std::thread& thread : burst)
    thread = std::thread([&] { predictor_.Run({{"x", Batch(kHuge)}}); });
  for (std::thread& thread : burst) thread.join();
  on_call = plain;
  EXPECT_GT(Used(), 1000 * settled);
  for (int i = 0; i < 25; ++i) predictor_.Run({{"x", Batch(kSmall)}});
  EXPECT_LE(Used(), settled * 6 / 5);
}

TEST_F(SettledMemoryTest, IdlePredictorFreesAHugeWorkspace) {
  int64_t during = 0;
  on_call = [&](int64_t, OpContext&) { during = Used(); };
  predictor_.Run({{"x", Batch(4 * kHuge)}});
  EXPECT_GT(during, 16 << 20);
  WaitUntil([&] { return Used() == 0; });
}

TEST_F(SettledMemoryTest, RefusedRequestKeepsNothing) {
  const Tensor batch = Batch(kHuge);
  const int64_t fed = Used();
  SetMemoryLimits({limits_.tensor_bytes, MemoryInUse() + (7 << 20)});
  EXPECT_THROW(predictor_.Run({{"x", batch}}), OutOfResources);
  EXPECT_EQ(Used(), fed);

  Workspace workspace = predictor_.NewWorkspace();
  workspace.Feed("x", batch);
  EXPECT_THROW(predictor_.Run(workspace), OutOfResources);
  EXPECT_EQ(Used(), fed);
  workspace.Feed("x", Batch(kSmall));
  predictor_.Run(workspace);
  EXPECT_EQ(Values(workspace.Fetch("y")), Numbers(2 * kSmall, 1));
}

}  // namespace
}  // namespace doppio
