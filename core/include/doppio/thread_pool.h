#pragma once

#include <cstdint>
#include <memory>

#include "doppio/detail/export.h"
#include "doppio/detail/range.h"

namespace doppio {

class Scheduler;

// Bounds on the RunAsync requests that wait in a pool's queue. A request that would pass either is
// refused with OutOfResources, unless no other is waiting.
struct QueueLimits {
  int64_t requests = 10'000;
  int64_t bytes = int64_t{128} << 20;  // Of their inputs, not counting borrowed ones.
};

// The threads that help callers with nets and with loops inside operators. Any number of callers
// may share one. Workers start on first use, and sleep when there is nothing to do. They may run on
// the processors that the process's main thread could when the pool was made. In the child of a
// fork(), a pool starts afresh.
class DOPPIO_API ThreadPool {
 public:
  // `threads` counts the caller, so 1 makes a pool that starts no thread. Throws unless 1 to 1024.
  explicit ThreadPool(int threads, const QueueLimits& limits = {});
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // The pool used where none is given, with a thread for each physical core that the process may
  // use.
  static const std::shared_ptr<ThreadPool>& Default();

  int threads() const;

  // As WorkContext::ParallelFor, for work outside an operator.
  template <class F>
  void ParallelFor(int64_t count, int64_t grain, const F& body) {
    Spread(count, grain, RangeFunction(&body));
  }

 private:
  friend class Scheduler;

  void Spread(int64_t count, int64_t grain, RangeFunction body);

  std::unique_ptr<Scheduler> scheduler_;
};

}  // namespace doppio
