#pragma once

#include <cstdint>
#include <memory>

#include "core/threads/loop.h"
#include "core/threads/per_process.h"
#include "core/threads/request_queue.h"
#include "core/threads/workers.h"
#include "doppio/thread_pool.h"

namespace doppio {

// The inside of a ThreadPool.
class DOPPIO_API Scheduler {
 public:
  Scheduler(int threads, const QueueLimits& limits);

  static Scheduler& Of(const ThreadPool& pool) { return *pool.scheduler_; }

  int threads() const { return threads_; }
  Workers& workers() { return *workers_; }

  // See WorkContext::ParallelFor. The thread must be in a ThreadScope.
  void ParallelFor(LoopSpec loop);
  // See RequestQueue::Submit. A pool of one thread runs the request before it returns.
  void Submit(std::unique_ptr<QueuedRequest> request);

 private:
  const int threads_;
  PerProcess<Workers> workers_;
  PerProcess<RequestQueue> requests_;
};

}  // namespace doppio
