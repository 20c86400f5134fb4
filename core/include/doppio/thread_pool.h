#pragma once

#include <cstdint>
#include <memory>

#include "doppio/detail/export.h"
#include "doppio/detail/range.h"

namespace doppio {

class Scheduler;

// The threads that help callers with nets and with loops inside operators. Any number of callers
// may share one. Workers start on first use, and sleep when there is nothing to do.
class DOPPIO_API ThreadPool {
 public:
  // `threads` counts the caller, so 1 makes a pool that starts no thread. Throws unless 1 to 1024.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // The pool used where none is given, with a thread for each CPU that the process may use.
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

  std::shared_ptr<Scheduler> scheduler_;
};

}  // namespace doppio
