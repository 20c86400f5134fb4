#pragma once

#include <atomic>
#include <vector>

#include "core/executor/call.h"
#include "core/executor/thread_state.h"

namespace doppio {
class Observer;
}

namespace doppio::internal {

// All that changes while one plan runs in one workspace.
class RunState {
 public:
  // The plan must outlive every Run, but not this object.
  explicit RunState(const Plan& plan);
  RunState(const RunState&) = delete;
  RunState& operator=(const RunState&) = delete;

  void Run(Workspace& workspace, const RunOptions& options);

 private:
  friend class Dataflow;

  // What the dataflow executor keeps for each task. What changes during a run lies apart from what
  // does not, since each cache line that two threads touch costs as much as a small operator.
  struct TaskEstimate {
    double cost = 0, start = 0;
  };
  struct TaskState {
    std::atomic<int> waiting_for{0};  // Its release and acquire pass results between threads.
    int next = -1;                    // In one thread's list of ready tasks.
  };

  void SetUp(Call& call, const Step& step, Call*& next_part);
  void BindBlobs(Workspace& workspace);
  [[noreturn]] void FailForMissing(int entry, const Workspace& workspace) const;
  bool ReadEntryTypes(const Workspace& workspace);
  void InferAhead();
  void ExecuteWatched(Call& call) const;
  void ExecuteStep(Call& call) const {
    if (watched_) return ExecuteWatched(call);
    Execute(call);
  }

  // In dataflow.cc.
  bool DataflowPays();
  void RunDataflow();

  const Plan& plan_;
  RunEnvironment environment_;
  std::vector<Slot> slots_;
  std::vector<Slot*> pointers_;
  std::vector<Call> calls_;  // Those of the steps, then those of their parts.
  std::vector<Tensor> buffers_;
  std::vector<TaskEstimate> estimates_;
  std::vector<TaskState> tasks_;
  std::vector<int> queue_;  // The tasks that have been offered in this run.
  ThreadState thread_;
  Observer* observer_ = nullptr;
  uint64_t layout_ = 0;    // Of the workspace, when the slots were bound to its blobs.
  bool inferred_ = false;  // Every step's inference matches its inputs' types.
  bool watched_ = false;
  bool dataflow_ = false;
};

}  // namespace doppio::internal
