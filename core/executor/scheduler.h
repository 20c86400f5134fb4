#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "doppio/range.h"

namespace doppio {

struct RunOptions;

// Throws Cancelled if the options say that the run should stop.
void CheckCancelled(const RunOptions& options);

// One step of a busy wait.
void SpinOnce();

// Work that its owner does itself, and that other threads may join.
class Job {
 public:
  // Does what is available now, and says whether there was any.
  virtual bool Help() noexcept = 0;

  bool failed() const { return failed_.load(std::memory_order_relaxed); }
  // For the owner, once the job's Posting is gone.
  void RethrowFailure() const {
    if (failed()) std::rethrow_exception(error_);
  }

 protected:
  ~Job() = default;
  // Keeps the exception being handled, if it is the first.
  void RecordFailure() {
    if (!failed_.exchange(true, std::memory_order_relaxed)) error_ = std::current_exception();
  }

 private:
  std::atomic<bool> failed_{false};  // Only a hint to stop; leaving the Posting publishes error_.
  std::exception_ptr error_;
};

// The workers of a ThreadPool, and the board on which callers post jobs for them.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
 public:
  enum class Kind : uint8_t { kLoop, kGraph };

  // Shows a job to other threads while it lives, and at its end waits until all have left the job.
  // If the board is full, the owner is left to work alone.
  class Posting {
   public:
    Posting(Scheduler& scheduler, Job& job, Kind kind);
    Posting(const Posting&) = delete;
    Posting& operator=(const Posting&) = delete;
    ~Posting();

   private:
    Scheduler& scheduler_;
    int place_ = -1;
  };

  explicit Scheduler(int threads) : threads_(threads) {}

  int threads() const { return threads_; }
  // Ends the workers. One of them may be the caller.
  void Stop();

  // See WorkContext::ParallelFor. `guard` is null if the loop cannot be cancelled.
  void ParallelFor(int64_t count, int64_t grain, RangeFunction body, const RunOptions* guard);
  // Runs the task, which must not throw, on a worker or, without any, now.
  void Submit(std::function<void()> task);

  // A thread with nothing to do takes the epoch, looks for work, and then waits for a change.
  // Whoever makes work, or ends what others wait for, announces it afterwards.
  uint64_t epoch() const { return epoch_.load(); }
  void WaitForChange(uint64_t seen);
  void Announce();
  // Joins posted jobs, and says whether any had work. A thread whose own net is unfinished takes
  // only loops, whose parts are short.
  bool HelpOthers(bool loops_only);

 private:
  // The owner clears `job` and then reads `visitors`; a visitor counts itself in and then reads
  // `job`. Both are sequentially consistent, so at least one of them sees the other.
  struct alignas(64) Place {
    std::atomic<Job*> job{nullptr};
    std::atomic<int> visitors{0};
    std::atomic<Kind> kind{Kind::kLoop};
  };

  void StartWorkers();
  void Work(int index);
  bool RunSubmitted();

  const int threads_;
  std::atomic<bool> started_{false};  // Set under mutex_.
  std::atomic<bool> stopping_{false};
  // A sleeper sets `sleeping_` and then reads `epoch_`; Announce does the reverse.
  alignas(64) std::atomic<uint64_t> epoch_{0};
  std::atomic<uint64_t> occupied_{0};  // A bit for each place.
  std::atomic<bool> sleeping_{false};
  std::atomic<bool> has_submitted_{false};  // Mirrors submitted_, and is set under mutex_.
  std::array<Place, 64> board_;
  std::mutex mutex_;
  std::condition_variable woken_;
  std::deque<std::function<void()>> submitted_;
  std::vector<std::thread> workers_;
};

}  // namespace doppio
