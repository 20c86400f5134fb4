#include <algorithm>

#include "core/cpu/tuning.h"
#include "core/executor/first_failure.h"
#include "core/executor/peers.h"
#include "core/executor/run_state.h"
#include "core/executor/scheduler.h"
#include "core/executor/spin.h"

namespace doppio::internal {
namespace {

// Costs are in nanoseconds.
// Beyond this, offering a task's loops costs too little to risk a wrong estimate.
constexpr double kLongestUnshared = 100000;
// For steps whose work cannot be told ahead: those that wait for others, or hold nets.
constexpr double kUnknownCost = 10000;
constexpr uint32_t kUnknownWork = kOrdered | kNestedNets;
// A wait for other processes lasts as long as the slowest of them lags, so any work fits beside it.
constexpr double kPeerCost = 1e9;

}  // namespace

// One run of a plan's tasks, on whichever threads join it.
class Dataflow final : public Job {
 public:
  explicit Dataflow(RunState& state)
      : state_(state), tasks_(state.plan_.tasks), scheduler_(*state.environment_.scheduler) {}

  void Run() {
    for (size_t task = 0; task < state_.tasks_.size(); ++task) {
      state_.tasks_[task].waiting_for.store(tasks_.predecessor_counts[task],
                                            std::memory_order_relaxed);
    }
    int mine = -1;
    for (const int root : tasks_.roots) Distribute(root, mine);
    {
      const Scheduler::Posting posting(scheduler_, *this);
      if (mine >= 0) Drain(mine, state_.tasks_[mine].next);
      for (;;) {
        const uint64_t seen = scheduler_.epoch();
        while (TakeAndDrain(true)) {
        }
        if (unfinished_.load(std::memory_order_acquire) == 0) break;
        scheduler_.WaitForChange(seen);
      }
    }
    failure_.Rethrow();
  }

  void Help() noexcept override {
    bool helped = false;
    while (TakeAndDrain(false)) helped = true;
    if (helped) scheduler_.Announce();  // The owner may be waiting for the last task.
  }

 private:
  void Lock() {
    while (locked_.exchange(true, std::memory_order_acquire)) {
      PollUntil([this] { return !locked_.load(std::memory_order_relaxed); });
    }
  }
  void Unlock() { locked_.store(false, std::memory_order_release); }

  void AddQueuedCost(double cost) {
    queued_cost_.store(queued_cost_.load(std::memory_order_relaxed) + cost,
                       std::memory_order_relaxed);
  }

  // Whether the queue will keep the other threads at work until the task is done.
  bool OthersAreBusy(int task) const {
    const double cost = state_.estimates_[task].cost;
    return cost < kLongestUnshared && (state_.plan_.traits & kUnknownWork) == 0 &&
           queued_cost_.load(std::memory_order_relaxed) >= cost * (scheduler_.threads() - 1);
  }

  // Adds a ready task to this thread's list or, if it has work already and the task is long, offers
  // it to all. Returns whether it offered it.
  bool Distribute(int task, int& mine) {
    if (mine < 0 || state_.estimates_[task].cost < cpu::ThisTuning().hand_off_nanoseconds) {
      state_.tasks_[task].next = std::exchange(mine, task);
      return false;
    }
    unfinished_.fetch_add(1, std::memory_order_relaxed);
    Lock();
    state_.queue_[back_++] = task;
    AddQueuedCost(state_.estimates_[task].cost);
    Unlock();
    return true;
  }

  // Runs the task, the list `mine`, and what they make ready for this thread.
  void Drain(int task, int mine) noexcept {
    bool& others_are_busy = CurrentThread()->others_are_busy;
    try {
      while (!failure_.happened()) {
        const bool busy = OthersAreBusy(task);
        for (const int step : tasks_.steps[task]) {
          if (failure_.happened()) break;
          Call& call = state_.calls_[step];
          others_are_busy = busy && !call.step->deferred && !call.step->makes_outputs;
          state_.ExecuteStep(call);
        }
        bool offered = false;
        for (const int successor : tasks_.successors[task]) {
          if (tasks_.predecessor_counts[successor] == 1 ||
              state_.tasks_[successor].waiting_for.fetch_sub(1, std::memory_order_acq_rel) == 1) {
            offered |= Distribute(successor, mine);
          }
        }
        if (offered) scheduler_.Announce();
        if (mine < 0) break;
        task = std::exchange(mine, state_.tasks_[mine].next);
      }
    } catch (...) {
      failure_.Record();
    }
    others_are_busy = false;
  }

  // The owner takes from the front and helpers from the back, so that a task tends to run on the
  // core whose cache holds its weights.
  bool TakeAndDrain(bool from_front) {
    Lock();
    const int task = front_ == back_ ? -1 : state_.queue_[from_front ? front_++ : --back_];
    if (task >= 0) AddQueuedCost(-state_.estimates_[task].cost);
    Unlock();
    if (task < 0) return false;
    Drain(task, -1);
    unfinished_.fetch_sub(1, std::memory_order_release);
    return true;
  }

  RunState& state_;
  const Tasks& tasks_;
  Scheduler& scheduler_;
  FirstFailure failure_;
  alignas(64) std::atomic<bool> locked_{false};  // Guards the queue.
  size_t front_ = 0, back_ = 0;
  std::atomic<double> queued_cost_{0};  // Also read without the lock, as a hint.
  // Offered tasks that are queued or being drained. The owner's acquire pairs with their release.
  std::atomic<int> unfinished_{0};
};

bool RunState::DataflowPays() {
  if (tasks_.size() < 2 || environment_.scheduler->threads() == 1) return false;
  // Small nets, which are the ones that feel this function's time, stop here.
  const cpu::Tuning& tuning = cpu::ThisTuning();
  double work = 0;
  for (const Call& call : calls_) work += call.flops + call.bytes;
  if (tuning.Nanoseconds(work, work) < tuning.wake_nanoseconds &&
      (plan_.traits & kUnknownWork) == 0)
    return false;

  for (TaskEstimate& task : estimates_) task.start = 0;
  double movable = 0;
  double longest_path = 0;
  for (int index = 0; index < static_cast<int>(tasks_.size()); ++index) {
    TaskEstimate& task = estimates_[index];
    task.cost = 0;
    for (const int step : plan_.tasks.steps[index]) {
      const bool unknown = (plan_.steps[step].traits & kUnknownWork) != 0;
      task.cost +=
          unknown ? kUnknownCost : tuning.Nanoseconds(calls_[step].flops, calls_[step].bytes);
      if ((plan_.steps[step].traits & kHasPeers) != 0) task.cost += kPeerCost;
    }
    const double weight = task.cost >= tuning.hand_off_nanoseconds ? task.cost : 0;
    movable += weight;
    longest_path = std::max(longest_path, task.start + weight);
    for (const int successor : plan_.tasks.successors[index]) {
      estimates_[successor].start = std::max(estimates_[successor].start, task.start + weight);
    }
  }
  return movable - longest_path >
         tuning.wake_nanoseconds + tuning.task_nanoseconds * static_cast<double>(tasks_.size());
}

void RunState::RunDataflow() { Dataflow(*this).Run(); }

}  // namespace doppio::internal
