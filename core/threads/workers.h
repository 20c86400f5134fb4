#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "core/cpu/topology.h"
#include "core/threads/mailbox.h"
#include "core/threads/thread_state.h"

namespace doppio {

// The threads that help a pool's callers, each behind its mailbox. A worker starts when it is first
// offered work.
//
// A pool with a thread for every core binds each worker to a cache domain, and a caller looks first
// in the domain that it is in. A smaller pool cannot tell which cores other processes want, so it
// leaves the choice to the system.
class Workers {
 public:
  // `threads` counts one caller.
  Workers(int threads, std::vector<cpu::CacheDomain> domains);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  // No work may be in progress.
  ~Workers();

  int threads() const { return threads_; }
  int size() const { return static_cast<int>(workers_.size()); }
  Mailbox& mailbox(int worker) const { return workers_[worker]->mailbox; }

  // Counts this thread among the callers while it lives, unless it is counted or is a worker.
  class Caller {
   public:
    Caller(Workers& workers, internal::ThreadState& thread);
    Caller(const Caller&) = delete;
    Caller& operator=(const Caller&) = delete;
    ~Caller();

   private:
    Workers& workers_;
    internal::ThreadState* thread_ = nullptr;  // Null if it was counted already.
  };
  // The threads that one caller should use, itself included. It is 1 when callers alone fill the
  // pool, since helpers would then only take their processors.
  int FairShare() const;

  // One pass over the workers, nearest first, and in the same order each time, so that a worker
  // tends to get the same work in every run and finds its data in its cache.
  class Search {
   public:
    explicit Search(const Workers& workers);
    // The next worker that is free, or -1 at the end.
    int Next();
    int looked_at() const { return looked_at_; }

   private:
    const Workers& workers_;
    int next_ = 0, looked_at_ = 0;
  };

 private:
  struct Worker {
    explicit Worker(std::function<void()> start) : mailbox(std::move(start)) {}
    Mailbox mailbox;
    std::thread thread;
  };

  void Add(const std::vector<int>& cpus);

  const int threads_;
  const std::vector<cpu::CacheDomain> domains_;
  std::vector<int> all_cpus_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::vector<int> first_for_cpu_;  // Where a search begins. Empty unless workers are bound.
  alignas(64) std::atomic<int> callers_{0};  // A hint, which orders nothing.
};

}  // namespace doppio
