#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "core/executor/loop.h"
#include "doppio/thread_pool.h"

namespace doppio {

// A graph of tasks that its owner runs itself, and that workers may join.
class Job {
 public:
  // Does what is available now.
  virtual void Help() noexcept = 0;

 protected:
  ~Job() = default;
};

// The workers of a ThreadPool, and the boards on which callers post jobs and loops for them.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
 public:
  // Shows a job to other threads while it lives, and at its end waits until all have left the job.
  // If the board is full, the owner is left to work alone.
  class Posting {
   public:
    Posting(Scheduler& scheduler, Job& job);
    Posting(const Posting&) = delete;
    Posting& operator=(const Posting&) = delete;
    ~Posting();

   private:
    Scheduler& scheduler_;
    int place_ = -1;
  };

  explicit Scheduler(int threads) : threads_(threads) {}

  static Scheduler& Of(const ThreadPool& pool) { return *pool.scheduler_; }

  int threads() const { return threads_; }
  // Ends the workers. One of them may be the caller.
  void Stop();

  // See WorkContext::ParallelFor. `guard` is null if the loop cannot be cancelled.
  void ParallelFor(int64_t count, int64_t grain, RangeFunction body, const RunOptions* guard);
  // Runs the task, which must not throw, on a worker or, without any, now.
  void Submit(std::function<void()> task);

  // A thread with nothing to do takes the epoch, looks for tasks, and then waits for a change.
  // Whoever offers tasks, or ends what others wait for, announces it afterwards.
  uint64_t epoch() const { return epoch_.load(); }
  void Announce();
  // Helps with loops meanwhile. Their parts are short, so a thread may do that while its own net is
  // unfinished.
  void WaitForChange(uint64_t seen);

 private:
  // The owner clears `job` and then reads `visitors`; a visitor counts itself in and then reads
  // `job`. Both are sequentially consistent, so at least one of them sees the other.
  struct alignas(64) Place {
    std::atomic<Job*> job{nullptr};
    std::atomic<int> visitors{0};
  };
  static constexpr size_t kPlaces = 64;  // On each board: the bits of a word.

  void StartWorkers();
  void Work(int index);
  bool RunSubmitted();
  void HelpWithJobs();
  // Those that have ever been used.
  std::span<Loop> UsedLoops() { return std::span(loops_).first(used_loops_.load()); }
  void WakeSleepers();

  const int threads_;
  std::atomic<bool> started_{false};  // Set under mutex_.
  std::atomic<bool> stopping_{false};
  // A sleeper sets `sleeping_` and then reads `epoch_` and the loops; those who change these do the
  // reverse. All of that is sequentially consistent.
  alignas(64) std::atomic<uint64_t> epoch_{0};
  std::atomic<bool> sleeping_{false};
  std::atomic<size_t> used_loops_{0};
  std::atomic<bool> has_submitted_{false};  // Mirrors submitted_, and is set under mutex_.
  // A bit for each place that has an owner. Taking one acquires what its last owner released.
  std::atomic<uint64_t> owned_jobs_{0};
  alignas(64) std::atomic<uint64_t> owned_loops_{0};  // Apart from what idle threads watch.
  std::array<Place, kPlaces> jobs_;
  std::array<Loop, kPlaces> loops_;
  std::mutex mutex_;
  std::condition_variable woken_;
  std::deque<std::function<void()>> submitted_;
  std::vector<std::thread> workers_;
};

}  // namespace doppio
