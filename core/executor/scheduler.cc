#include "core/executor/scheduler.h"

#include <hwy/cache_control.h>

#include <bit>
#include <chrono>
#include <system_error>

#include "core/executor/thread_state.h"
#include "core/platform/platform.h"
#include "doppio/error.h"
#include "doppio/thread_pool.h"

namespace doppio {
namespace {

using std::chrono::microseconds;

// Waits busily until `done()`, for long enough to bridge the serial stretches of a net; waking a
// sleeper takes tens of microseconds. Returns whether it came true.
template <class F>
bool SpinUntil(const F& done) {
  constexpr microseconds kBeforeYielding{30};
  constexpr microseconds kBeforeGivingUp{250};
  std::chrono::steady_clock::time_point start;
  for (int round = 0;; ++round) {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
      SpinOnce();
    }
    const auto now = std::chrono::steady_clock::now();
    if (round == 0) start = now;
    if (now - start > kBeforeGivingUp) return false;
    if (now - start > kBeforeYielding) std::this_thread::yield();
  }
}

}  // namespace

void SpinOnce() { hwy::Pause(); }

Scheduler::Posting::Posting(Scheduler& scheduler, Job& job, Kind kind) : scheduler_(scheduler) {
  if (!scheduler.started_.load(std::memory_order_relaxed)) scheduler.StartWorkers();
  uint64_t occupied = 0;
  do {
    if (~occupied == 0) {
      place_ = -1;
      return;
    }
    place_ = std::countr_one(occupied);
  } while (!scheduler.occupied_.compare_exchange_weak(occupied, occupied | uint64_t{1} << place_));
  Place& place = scheduler.board_[place_];
  place.kind.store(kind, std::memory_order_relaxed);
  place.job.store(&job, std::memory_order_release);
  scheduler.Announce();
}

Scheduler::Posting::~Posting() {
  if (place_ < 0) return;
  Place& place = scheduler_.board_[place_];
  place.job.store(nullptr);
  while (!SpinUntil([&] { return place.visitors.load() == 0; })) {
    std::this_thread::sleep_for(microseconds(20));
  }
  scheduler_.occupied_.fetch_and(~(uint64_t{1} << place_));
}

bool Scheduler::HelpOthers(bool loops_only) {
  bool helped = false;
  for (uint64_t rest = occupied_.load(); rest != 0; rest &= rest - 1) {
    Place& place = board_[std::countr_zero(rest)];
    place.visitors.fetch_add(1);
    Job* const job = place.job.load();
    if (job != nullptr &&
        (!loops_only || place.kind.load(std::memory_order_relaxed) == Kind::kLoop)) {
      helped |= job->Help();
    }
    place.visitors.fetch_sub(1, std::memory_order_release);
  }
  return helped;
}

void Scheduler::Announce() {
  epoch_.fetch_add(1);
  if (sleeping_.load() && sleeping_.exchange(false)) {
    {
      const std::lock_guard lock(mutex_);
    }  // A sleeper that holds it is not waiting yet.
    woken_.notify_all();
  }
}

void Scheduler::WaitForChange(uint64_t seen) {
  if (SpinUntil([&] { return epoch_.load(std::memory_order_relaxed) != seen; })) return;
  std::unique_lock lock(mutex_);
  woken_.wait(lock, [&] {
    sleeping_.store(true);
    return epoch_.load() != seen;
  });
}

void Scheduler::Submit(std::function<void()> task) {
  StartWorkers();
  std::unique_lock lock(mutex_);
  if (workers_.empty()) {
    lock.unlock();
    return task();
  }
  submitted_.push_back(std::move(task));
  has_submitted_.store(true);
  lock.unlock();
  Announce();
}

bool Scheduler::RunSubmitted() {
  if (!has_submitted_.load()) return false;
  std::unique_lock lock(mutex_);
  if (submitted_.empty()) return false;
  const std::function<void()> task = std::move(submitted_.front());
  submitted_.pop_front();
  has_submitted_.store(!submitted_.empty());
  lock.unlock();
  task();
  return true;
}

void Scheduler::StartWorkers() {
  const std::lock_guard lock(mutex_);
  if (started_.exchange(true, std::memory_order_relaxed)) return;
  try {
    for (int index = 1; index < threads_; ++index) {
      workers_.emplace_back([self = shared_from_this(), index] { self->Work(index); });
    }
  } catch (const std::system_error&) {
    // The system has no more threads to give. Owners finish their jobs with any number of helpers.
  }
}

void Scheduler::Work(int index) {
  internal::ThreadState state;
  state.index = index;
  const internal::ThreadScope scope(state);
  for (;;) {
    const uint64_t seen = epoch();
    if (stopping_.load()) return;
    // Taking a whole request beats sharing one, which its owner will finish anyway.
    if (RunSubmitted()) continue;
    HelpOthers(false);
    WaitForChange(seen);
  }
}

void Scheduler::Stop() {
  stopping_.store(true);
  Announce();
  for (std::thread& worker : workers_) {
    if (worker.get_id() == std::this_thread::get_id()) {
      worker.detach();
    } else {
      worker.join();
    }
  }
}

ThreadPool::ThreadPool(int threads) {
  constexpr int kMostThreads = 1024;
  DOPPIO_CHECK(threads >= 1 && threads <= kMostThreads, "the number of threads must be from 1 to ",
               kMostThreads, ", not ", threads);
  scheduler_ = std::make_shared<Scheduler>(threads);
}

ThreadPool::~ThreadPool() { scheduler_->Stop(); }

const std::shared_ptr<ThreadPool>& ThreadPool::Default() {
  // Never destroyed, since joining threads while a process exits can deadlock.
  static const auto* const pool =
      new std::shared_ptr<ThreadPool>(std::make_shared<ThreadPool>(platform::CpuCount()));
  return *pool;
}

int ThreadPool::threads() const { return scheduler_->threads(); }

void ThreadPool::Spread(int64_t count, int64_t grain, RangeFunction body) {
  internal::ThreadState state;
  const internal::ThreadScope scope(state);
  scheduler_->ParallelFor(count, grain, body, nullptr);
}

}  // namespace doppio
