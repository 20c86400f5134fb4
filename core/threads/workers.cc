#include "core/threads/workers.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "core/platform/cpus.h"

namespace doppio {
namespace {

// Blocked kernels need little scratch memory. What a huge request took beyond that is given back.
void DropLargeScratch() {
  constexpr int64_t kMostKept = 4 << 20;
  internal::ThreadState& thread = *internal::CurrentThread();
  if (thread.ScratchBytes() > kMostKept) thread.scratch.clear();
}

void Work(Mailbox& mailbox, int index, const std::vector<int>& cpus) {
  platform::BindThisThread(cpus);
  internal::ThreadState state;
  state.index = index;
  state.counted = true;
  const internal::ThreadScope scope(state);
  mailbox.Serve(DropLargeScratch);
}

}  // namespace

Workers::Workers(int threads, std::vector<cpu::CacheDomain> domains)
    : threads_(threads), domains_(std::move(domains)) {
  int cores = 0;
  for (const cpu::CacheDomain& domain : domains_) {
    cores += domain.cores;
    all_cpus_.insert(all_cpus_.end(), domain.cpus.begin(), domain.cpus.end());
  }
  if (domains_.size() == 1 || threads < cores || platform::CurrentCpu() < 0) {
    while (size() < threads - 1) Add(all_cpus_);
    return;
  }
  // There is a worker for every thread, and a search skips one in the caller's own domain.
  first_for_cpu_.resize(static_cast<size_t>(std::ranges::max(all_cpus_)) + 1);
  int cores_so_far = 0;
  for (const cpu::CacheDomain& domain : domains_) {
    for (const int cpu : domain.cpus) first_for_cpu_[cpu] = size() + 1;
    cores_so_far += domain.cores;
    while (size() < threads * cores_so_far / cores) Add(domain.cpus);
  }
}

void Workers::Add(const std::vector<int>& cpus) {
  workers_.push_back(std::make_unique<Worker>([this, index = size(), &cpus] {
    Worker& worker = *workers_[index];
    try {
      worker.thread = std::thread(Work, std::ref(worker.mailbox), index + 1, std::cref(cpus));
    } catch (const std::exception&) {
      // The system has no more threads to give. Offers to this worker end by being withdrawn.
    }
  }));
}

Workers::~Workers() {
  for (const auto& worker : workers_) worker->mailbox.Close();
  for (const auto& worker : workers_) {
    if (worker->thread.joinable()) worker->thread.join();
  }
}

Workers::Caller::Caller(Workers& workers, internal::ThreadState& thread) : workers_(workers) {
  if (std::exchange(thread.counted, true)) return;
  thread_ = &thread;
  workers_.callers_.fetch_add(1, std::memory_order_relaxed);
}

Workers::Caller::~Caller() {
  if (thread_ == nullptr) return;
  thread_->counted = false;
  workers_.callers_.fetch_sub(1, std::memory_order_relaxed);
}

int Workers::FairShare() const {
  const int callers = callers_.load(std::memory_order_relaxed);
  return callers <= 1 ? threads_ : std::max((threads_ + callers / 2) / callers, 1);
}

Workers::Search::Search(const Workers& workers) : workers_(workers) {
  if (workers.first_for_cpu_.empty()) return;
  const auto cpu = static_cast<size_t>(platform::CurrentCpu());
  if (cpu < workers.first_for_cpu_.size()) next_ = workers.first_for_cpu_[cpu];
}

int Workers::Search::Next() {
  while (looked_at_ < workers_.threads_ - 1) {
    ++looked_at_;
    if (next_ == workers_.size()) next_ = 0;
    if (workers_.mailbox(next_++).IsFree()) return next_ - 1;
  }
  return -1;
}

}  // namespace doppio
