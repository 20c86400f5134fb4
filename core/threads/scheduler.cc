#include "core/threads/scheduler.h"

#include <algorithm>
#include <utility>

#include "core/cpu/topology.h"
#include "doppio/error.h"

namespace doppio {
namespace {

constexpr int kMostThreads = 1024;

}  // namespace

Scheduler::Scheduler(int threads, const QueueLimits& limits)
    : threads_(threads),
      workers_([=] { return std::make_unique<Workers>(threads, cpu::CacheDomains()); }),
      requests_([=] { return std::make_unique<RequestQueue>(threads, limits); }) {}

void Scheduler::ParallelFor(LoopSpec loop) {
  if (loop.count <= 0) return;
  loop.grain = std::max<int64_t>(loop.grain, 1);
  int64_t threads = threads_ > 1 ? loop.ThreadsWorthUsing() : 1;
  const auto run_alone = [&] {
    if (loop.cancellation.possible()) return RunLoop(loop, workers(), 1);
    loop.body({0, loop.count});
  };
  if (threads <= 1) return run_alone();
  internal::ThreadState& thread = *internal::CurrentThread();
  if (thread.others_are_busy) return run_alone();
  Workers& helpers = workers();
  const Workers::Caller caller(helpers, thread);
  threads = std::min<int64_t>(threads, helpers.FairShare());
  if (threads == 1) return run_alone();
  RunLoop(loop, helpers, static_cast<int>(threads));
}

void Scheduler::Submit(std::unique_ptr<QueuedRequest> request) {
  if (threads_ > 1) return requests_->Submit(std::move(request));
  request->Compute();
  request->Complete();
}

ThreadPool::ThreadPool(int threads, const QueueLimits& limits) {
  DOPPIO_CHECK(threads >= 1 && threads <= kMostThreads, "the number of threads must be from 1 to ",
               kMostThreads, ", not ", threads);
  DOPPIO_CHECK(limits.requests > 0 && limits.bytes > 0, "the queue's limits must be positive, not ",
               limits.requests, " requests and ", limits.bytes, " bytes");
  scheduler_ = std::make_unique<Scheduler>(threads, limits);
}

ThreadPool::~ThreadPool() = default;

const std::shared_ptr<ThreadPool>& ThreadPool::Default() {
  // Never destroyed, since joining threads while a process exits can deadlock.
  static const auto* const pool = new std::shared_ptr<ThreadPool>(
      std::make_shared<ThreadPool>(std::min(cpu::CoreCount(), kMostThreads)));
  return *pool;
}

int ThreadPool::threads() const { return scheduler_->threads(); }

void ThreadPool::Spread(int64_t count, int64_t grain, RangeFunction body) {
  internal::ThreadState state;
  const internal::ThreadScope scope(state);
  scheduler_->ParallelFor({count, grain, body});
}

}  // namespace doppio
