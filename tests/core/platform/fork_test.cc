#ifndef _WIN32

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <thread>

#include "doppio/op_context.h"
#include "tests/core/test_operators.h"
#include "tests/core/threads/waiting.h"

// ThreadSanitizer lets no child of a process with threads start one, and QEMU can deadlock in one.
#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define DOPPIO_CANNOT_FORK
#endif
#endif
#if defined(__SANITIZE_THREAD__) || defined(DOPPIO_EMULATED)
#define DOPPIO_CANNOT_FORK
#endif

namespace doppio {
namespace {

// Returns what `compute` returns in a child process, or nothing if that crashes or hangs.
template <class F>
std::optional<int64_t> InChild(const F& compute) {
  int ends[2];
  if (pipe(ends) != 0) return std::nullopt;
  int64_t value = 0;
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    value = compute();
    _exit(write(ends[1], &value, sizeof(value)) > 0 ? 0 : 1);
  }
  close(ends[1]);
  const bool answered = read(ends[0], &value, sizeof(value)) > 0;
  close(ends[0]);
  waitpid(child, nullptr, 0);
  return answered ? std::optional(value) : std::nullopt;
}

class ForkTest : public testing::Test {
 protected:
  void SetUp() override {
#ifdef DOPPIO_CANNOT_FORK
    GTEST_SKIP() << "a child cannot start threads here";
#endif
  }
};

TEST_F(ForkTest, ChildOfABusyParentServesOnAllThreadsAndDestroysItsPool) {
  auto pool = std::make_shared<ThreadPool>(3);
  std::optional<Predictor> predictor;
  predictor.emplace(Model{NetOf({"a = TestMix(x) cost=50000", "b = TestMix(x) cost=50000 salt=1",
                                 "y = TestJoin(a, b)"}),
                          {}},
                    PredictorOptions{.workspace = {.pool = pool}});
  const TensorMap inputs = {{"x", Vector(Numbers(200, 5))}};
  const Numbers want = Values(predictor->Run(inputs).at("y"));
  const auto serves = [&] {
    return Values(predictor->Run(inputs).at("y")) == want &&
           Values(predictor->RunAsync(inputs).get().at("y")) == want;
  };
  auto unused = std::make_unique<ThreadPool>(2);
  unused->ParallelFor(2, 1, [](Range) {});

  std::atomic<bool> done{false};
  std::thread load([&] {
    while (!done) EXPECT_TRUE(serves());
  });
  for (int i = 0; i < 20; ++i) {
    const auto child = [&]() -> int64_t {
      if (!serves()) return 0;
      std::atomic<int> arrived{0};
      pool->ParallelFor(3, 1, [&](Range) { Meet(arrived, 3); });
      unused.reset();
      predictor.reset();
      pool.reset();
      return arrived;
    };
    EXPECT_EQ(InChild(child), 3);
  }
  done = true;
  load.join();
}

TEST_F(ForkTest, UnseededChildrenDrawTheirOwnNoise) {
  for (const std::optional<uint64_t> seed : {std::optional<uint64_t>(), {7}}) {
    const Predictor predictor({NetOf({"y = TestRandom()"}), {}}, {.workspace = {.seed = seed}});
    Workspace workspace = predictor.NewWorkspace();
    const auto request = [&] { return Values(predictor.Run({}).at("y"))[0]; };
    const auto rerun = [&] {
      predictor.Run(workspace);
      return Values(workspace.Fetch("y"))[0];
    };
    request();
    rerun();
    const std::set<int64_t> keys = {InChild(request).value(), InChild(request).value(),
                                    InChild(rerun).value(), InChild(rerun).value()};
    EXPECT_EQ(keys.size(), seed ? 2U : 4U);
  }
}

}  // namespace
}  // namespace doppio

#endif
