#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <vector>

#include "doppio/op_context.h"
#include "tests/core/test_operators.h"
#include "tests/core/threads/waiting.h"

namespace doppio {
namespace {

// A request for the value 0 stands for a long one: it lasts until `released_`.
class RunAsyncTest : public testing::Test {
 protected:
  RunAsyncTest() {
    on_call = [this](int64_t, OpContext& ctx) {
      if (ctx.Input<int64_t>(0)[0] != 0) return;
      ++held_;
      WaitUntil([this] { return released_.load(); });
    };
  }
  ~RunAsyncTest() override {
    released_ = true;
    for (std::future<TensorMap>& answer : long_ones_) answer.get();
    on_call = nullptr;
  }

  static Predictor Echo(const QueueLimits& limits = {}) {
    return Predictor({NetOf({"y = TestCall(x)"}), {}},
                     {.workspace = {.pool = std::make_shared<ThreadPool>(2, limits)}});
  }
  void StartLongOnes(const Predictor& predictor, int count) {
    for (int i = 1; i <= count; ++i) {
      long_ones_.push_back(predictor.RunAsync({{"x", Vector({0})}}));
      WaitUntil([&] { return held_ == i; });
    }
  }

  static constexpr int kMostAtOnce = 6;  // On a pool of two.
  std::atomic<int> held_{0};
  std::atomic<bool> released_{false};
  std::vector<std::future<TensorMap>> long_ones_;
};

TEST_F(RunAsyncTest, SmallRequestDoesNotWaitForLongOnes) {
  const Predictor predictor = Echo();
  StartLongOnes(predictor, 3);
  EXPECT_EQ(Values(predictor.RunAsync({{"x", Vector({7})}}).get().at("y")), Numbers({7}));
}

TEST_F(RunAsyncTest, WaitingRequestEndsAtItsDeadlineOrWhenItIsStopped) {
  const Predictor predictor = Echo();
  StartLongOnes(predictor, kMostAtOnce);
  long_ones_.push_back(predictor.RunAsync({{"x", Vector({0})}}));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(3);
  EXPECT_THROW(predictor.RunAsync({{"x", Vector({0})}}, {.deadline = deadline}).get(), Cancelled);

  std::stop_source source;
  auto answer = predictor.RunAsync({{"x", Vector({0})}}, {.stop = source.get_token()});
  source.request_stop();
  EXPECT_THROW(answer.get(), Cancelled);
  EXPECT_EQ(held_, kMostAtOnce);
}

TEST_F(RunAsyncTest, CallbacksMayWaitForOtherRequests) {
  const Predictor predictor = Echo();
  const std::function<int64_t(int64_t)> sum_down_from = [&](int64_t n) -> int64_t {
    if (n == 0) return 0;
    const auto sum = std::make_shared<std::promise<int64_t>>();
    std::future<int64_t> answer = sum->get_future();
    predictor.RunAsync({{"x", Vector({n})}}, {},
                       [&, n, sum](TensorMap outputs, std::exception_ptr) {
                         sum->set_value(Values(outputs.at("y"))[0] + sum_down_from(n - 1));
                       });
    return answer.get();
  };
  EXPECT_EQ(sum_down_from(10), 55);
}

TEST_F(RunAsyncTest, FullQueueRefusesAndThenRecovers) {
  const Predictor predictor = Echo({.requests = 3, .bytes = 3000});
  StartLongOnes(predictor, kMostAtOnce);
  const auto submit = [&](size_t size) {
    return predictor.RunAsync({{"x", Vector(Numbers(size, 1))}});
  };
  long_ones_.push_back(submit(100));
  EXPECT_THROW(submit(300).get(), OutOfResources);
  long_ones_.push_back(submit(1));
  long_ones_.push_back(submit(1));
  ExpectThrows([&] { submit(1).get(); }, "the queue of requests is full: 3 are waiting");

  released_ = true;
  for (const std::future<TensorMap>& answer : long_ones_) answer.wait();
  EXPECT_EQ(submit(5000).get().at("y").size(), 5000);  // Alone in the queue, any size is taken.
}

TEST_F(RunAsyncTest, FloodAnswersEveryRequestOnce) {
  constexpr int kRequests = 3000;
  const Predictor predictor = Echo({.requests = 50});
  std::atomic<int> served{0}, refused{0};
  for (int64_t i = 1; i <= kRequests; ++i) {
    predictor.RunAsync({{"x", Vector({i})}}, {},
                       [&, i](TensorMap outputs, std::exception_ptr error) {
                         if (error) {
                           EXPECT_THROW(std::rethrow_exception(error), OutOfResources);
                         } else {
                           EXPECT_EQ(Values(outputs.at("y")), Numbers({i}));
                         }
                         ++(error ? refused : served);
                       });
  }
  WaitUntil([&] { return served + refused >= kRequests; });
  EXPECT_EQ(served + refused, kRequests);
  EXPECT_GE(served, 50);
}

}  // namespace
}  // namespace doppio
