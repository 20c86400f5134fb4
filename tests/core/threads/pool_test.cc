#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <random>
#include <thread>
#include <vector>

#include "core/platform/cpus.h"
#include "core/threads/scheduler.h"
#include "doppio/testing/op_tester.h"
#include "tests/core/threads/waiting.h"

namespace doppio {
namespace {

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

TEST(ThreadPoolTest, DeeplyNestedLoopsCoverTheirIndices) {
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

TEST(ThreadPoolTest, RandomLoopsOnLargePoolsCoverEachIndexOnce) {
  for (const int threads : {5, 23, 70}) {
    ThreadPool pool(threads);
    std::vector<std::thread> callers;
    for (unsigned seed = 0; seed < 3; ++seed) {
      callers.emplace_back([&pool, seed] {
        std::mt19937 random(seed);
        for (int round = 0; round < 40; ++round) {
          std::vector<int> visits(random() % 2000);
          const auto grain = static_cast<int64_t>(1 + random() % (round % 2 == 0 ? 3 : 300));
          pool.ParallelFor(std::ssize(visits), grain, [&](Range part) {
            EXPECT_EQ(part.begin % grain, 0);
            for (int& count : part.Of(std::span(visits))) ++count;
          });
          EXPECT_EQ(std::ranges::count(visits, 1), std::ssize(visits));
        }
      });
    }
    for (std::thread& caller : callers) caller.join();
  }
}

// Runs a loop of one index for each thread, in which all those threads meet.
LoopCounts CountLoop(ThreadPool& pool, int threads) {
  std::atomic<int> arrived{0};
  const auto body = [&](Range) { Meet(arrived, threads); };
  internal::ThreadState state;
  const internal::ThreadScope scope(state);
  LoopCounts counts;
  Scheduler::Of(pool).ParallelFor({threads, 1, RangeFunction(&body), {}, &counts});
  return counts;
}

TEST(ThreadPoolTest, LoopWakesOnlyTheWorkersThatItIsWorth) {
  ThreadPool pool(192);
  const LoopCounts counts = CountLoop(pool, 3);
  EXPECT_EQ(counts.threads, 3);
  EXPECT_EQ(counts.wake_ups, 2);
  EXPECT_LE(counts.shared_reads + counts.shared_writes, 20);
}

TEST(ThreadPoolTest, TrafficOnSharedLinesGrowsNoFasterThanTheThreads) {
  for (const int threads : {2, 8, 64, 192}) {
    ThreadPool pool(threads);
    const LoopCounts counts = CountLoop(pool, threads);
    EXPECT_EQ(counts.threads, threads);
    EXPECT_EQ(counts.wake_ups, threads - 1);
    EXPECT_LE(counts.shared_reads + counts.shared_writes, 10 * threads);
  }
}

// The owner is held in its first part until the only worker has left another caller's loop.
TEST(ThreadPoolTest, WorkerThatBecomesFreeJoinsALongLoop) {
  ThreadPool pool(3);
  std::atomic<int> arrived{0};
  std::atomic<bool> began{false}, ended{false}, joined{false};
  std::thread other([&] {
    pool.ParallelFor(3, 1, [&](Range) {
      Meet(arrived, 4);
      WaitUntil([&] { return began.load(); });
    });
    ended = true;
  });
  Meet(arrived, 4);
  const std::thread::id owner = std::this_thread::get_id();
  pool.ParallelFor(1000, 1, [&](Range part) {
    began = true;
    if (std::this_thread::get_id() != owner) joined = true;
    WaitUntil([&] { return part.begin == 0 ? ended.load() : joined.load(); });
  });
  other.join();
  EXPECT_TRUE(joined);
}

TEST(ThreadPoolTest, WorkersDoNotInheritTheAffinityOfTheFirstCaller) {
  const std::vector<int> all = platform::AllowedCpus();
  // With a thread for each core, workers would be bound to cache domains.
  if (cpu::CacheDomains().size() > 1 && cpu::CoreCount() <= 2) GTEST_SKIP();
  std::thread([&] {
    platform::BindThisThread(std::span(all).first(1));
    ThreadPool pool(2);
    std::atomic<int> arrived{0};
    pool.ParallelFor(2, 1, [&](Range part) {
      if (part.begin == 1) {
        EXPECT_EQ(platform::CpusOfThisThread(), all);
      }
      MeetAnother(arrived);
    });
  }).join();
}

TEST(WorkersTest, SearchBeginsInTheCallersCacheDomain) {
  const std::vector<int> all = platform::AllowedCpus();
  if (all.size() < 2 || platform::CurrentCpu() < 0) GTEST_SKIP() << "threads cannot be bound";
  // Two processors stand in for two domains of three cores, so workers 3 to 5 are in the second.
  const Workers workers(6, {{{all[0]}, 3}, {{all[1]}, 3}});
  const auto order_from = [&](size_t cpu) {
    std::vector<int> order;
    std::thread([&] {
      platform::BindThisThread(std::span(all).subspan(cpu, 1));
      Workers::Search search(workers);
      for (int worker = 0; (worker = search.Next()) >= 0;) order.push_back(worker);
    }).join();
    return order;
  };
  EXPECT_EQ(order_from(0), std::vector<int>({1, 2, 3, 4, 5}));
  EXPECT_EQ(order_from(1), std::vector<int>({4, 5, 0, 1, 2}));
}

// As when a worker has lost its processor, or the system has no thread to give.
TEST(MailboxTest, OfferThatIsNotAcceptedHoldsNobodyUp) {
  struct Unused : Offer {
    void Run(Mailbox&) noexcept override { ADD_FAILURE(); }
    virtual ~Unused() = default;
  } offer, second;
  int starts = 0;
  Mailbox mailbox([&] { ++starts; });
  EXPECT_EQ(mailbox.Post(offer), Mailbox::Delivery::kWoken);
  EXPECT_EQ(mailbox.Post(second), Mailbox::Delivery::kRefused);
  EXPECT_FALSE(mailbox.Withdraw(second));
  EXPECT_TRUE(mailbox.Withdraw(offer));
  EXPECT_EQ(mailbox.Post(second), Mailbox::Delivery::kDelivered);
  EXPECT_EQ(starts, 1);
}

}  // namespace
}  // namespace doppio
