#pragma once

#include <cstdint>
#include <memory>

#include "core/threads/cancellation.h"
#include "doppio/error.h"
#include "doppio/thread_pool.h"

namespace doppio {

// Work whose submitter does not wait for it. Its destructor may destroy the queue that ran it.
class QueuedRequest {
 public:
  virtual ~QueuedRequest() = default;

  // Does the work, or next to nothing if its cancellation is due.
  virtual void Compute() noexcept = 0;
  // In place of Compute.
  virtual void Refuse(const OutOfResources& reason) noexcept = 0;
  // Reports the outcome. It may block, even on another request.
  virtual void Complete() noexcept = 0;

  Cancellation cancellation;
  int64_t bytes = 0;  // What it holds while it waits.
};

// Runs requests in the order of their arrival, each on a thread that stands in for a caller, and
// that workers help like any other. They are not the workers themselves, so a request never waits
// for another's loop to end.
//
// Normally `threads` requests run at once. While others wait, a spare thread looks at them every
// millisecond. It completes those that have been cancelled, and if the queue has not moved, it
// starts the first one anyway: those ahead of it are long, or are blocked in Complete.
class RequestQueue {
 public:
  RequestQueue(int threads, const QueueLimits& limits);
  RequestQueue(const RequestQueue&) = delete;
  RequestQueue& operator=(const RequestQueue&) = delete;
  // No request may be waiting or computing.
  ~RequestQueue();

  // A request that it has no room for is refused and completed before this returns.
  void Submit(std::unique_ptr<QueuedRequest> request);

 private:
  class Shared;
  std::shared_ptr<Shared> shared_;  // Its threads share it, since one may run the destructor.
};

}  // namespace doppio
