#include "core/executor/scheduler.h"

#include <algorithm>
#include <bit>
#include <system_error>

#include "core/cpu/topology.h"
#include "core/executor/spin.h"
#include "core/executor/thread_state.h"
#include "doppio/error.h"
#include "doppio/thread_pool.h"

namespace doppio {
namespace {

// Sets the lowest clear bit, and returns its number, or -1 if there is none.
int Claim(std::atomic<uint64_t>& owned) {
  for (uint64_t bits = 0; ~bits != 0;) {
    const int place = std::countr_one(bits);
    if (owned.compare_exchange_weak(bits, bits | uint64_t{1} << place)) return place;
  }
  return -1;
}

void Release(std::atomic<uint64_t>& owned, int place) { owned.fetch_and(~(uint64_t{1} << place)); }

}  // namespace

Scheduler::Posting::Posting(Scheduler& scheduler, Job& job) : scheduler_(scheduler) {
  scheduler.StartWorkers();
  place_ = Claim(scheduler.owned_jobs_);
  if (place_ < 0) return;
  scheduler.jobs_[place_].job.store(&job, std::memory_order_release);
  scheduler.Announce();
}

Scheduler::Posting::~Posting() {
  if (place_ < 0) return;
  Place& place = scheduler_.jobs_[place_];
  place.job.store(nullptr);
  PollUntil([&] { return place.visitors.load() == 0; });
  Release(scheduler_.owned_jobs_, place_);
}

void Scheduler::HelpWithJobs() {
  for (uint64_t rest = owned_jobs_.load(); rest != 0; rest &= rest - 1) {
    Place& place = jobs_[std::countr_zero(rest)];
    place.visitors.fetch_add(1);
    if (Job* const job = place.job.load()) job->Help();
    place.visitors.fetch_sub(1, std::memory_order_release);
  }
}

void Scheduler::ParallelFor(int64_t count, int64_t grain, RangeFunction body,
                            const RunOptions* guard) {
  if (count <= 0) return;
  grain = std::max<int64_t>(grain, 1);
  // Less than half a grain is not worth another thread's coming for.
  const bool shared = threads_ > 1 && count - grain > (grain - 1) / 2 &&
                      !internal::CurrentThread()->others_are_busy;
  if (shared) StartWorkers();
  const int place = shared ? Claim(owned_loops_) : -1;
  if (place < 0) {
    if (guard == nullptr) return body({0, count});
    Loop loop;
    return loop.Finish(loop.Start(count, grain, body, guard, threads_));
  }
  for (size_t used = used_loops_.load(); std::cmp_less_equal(used, place);) {
    used_loops_.compare_exchange_weak(used, static_cast<size_t>(place) + 1);
  }
  const Range first_part = loops_[place].Start(count, grain, body, guard, threads_);
  WakeSleepers();
  try {
    loops_[place].Finish(first_part);
  } catch (...) {
    Release(owned_loops_, place);
    throw;
  }
  Release(owned_loops_, place);
}

void Scheduler::WakeSleepers() {
  if (sleeping_.load() && sleeping_.exchange(false)) {
    {
      const std::lock_guard lock(mutex_);
    }  // A sleeper that holds it is not waiting yet.
    woken_.notify_all();
  }
}

void Scheduler::Announce() {
  epoch_.fetch_add(1);
  WakeSleepers();
}

void Scheduler::WaitForChange(uint64_t seen) {
  const auto has_news = [&] {
    return epoch() != seen || std::ranges::any_of(UsedLoops(), &Loop::HasWork);
  };
  do {
    if (!SpinUntil(has_news)) {
      std::unique_lock lock(mutex_);
      woken_.wait(lock, [&] {
        sleeping_.store(true);
        return has_news();
      });
    }
    for (Loop& loop : UsedLoops()) loop.Help();
  } while (epoch() == seen);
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
  if (started_.load(std::memory_order_relaxed)) return;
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
    HelpWithJobs();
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
      new std::shared_ptr<ThreadPool>(std::make_shared<ThreadPool>(cpu::CoreCount()));
  return *pool;
}

int ThreadPool::threads() const { return scheduler_->threads(); }

void ThreadPool::Spread(int64_t count, int64_t grain, RangeFunction body) {
  internal::ThreadState state;
  const internal::ThreadScope scope(state);
  scheduler_->ParallelFor(count, grain, body, nullptr);
}

}  // namespace doppio
