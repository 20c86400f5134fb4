#pragma once

#include <atomic>
#include <deque>
#include <string>
#include <vector>

#include "core/executor/run_state.h"
#include "core/nested/nested_nets.h"
#include "doppio/run_options.h"
#include "doppio/workspace.h"

namespace doppio {

// The value of a condition, which must be one bool.
bool IsTrue(const Blob& condition, const std::string& name);

// One run of an operator's nested nets, in a workspace that is the operator's State.
//
// A settled run allocates nothing, because no memory that a step writes stays shared. A blob that
// the nets only read is shared for this run; one that they also write is copied in; and a result
// swaps its memory with the operator's output.
class NestedRun : private OpContext, private Observer {
 public:
  // Each `branch`, 0 or 1, has a workspace, so that one does not take away the other's memory.
  NestedRun(const NestedNets& nets, const OpContext& ctx, int branch = 0);
  NestedRun(const NestedRun&) = delete;
  NestedRun& operator=(const NestedRun&) = delete;
  // Drops every reference to shared or borrowed memory.
  ~NestedRun() override;

  void Run(int net) const;
  // What the link holds at this point of the run.
  Blob& blob(int link) const {
    const Inner& inner = frame_.inner[link];
    if (!inner.current) Enter(link);
    return *inner.blob;
  }
  // The link's blob, for the operator to set. It may still have memory from an earlier run.
  Blob& Supply(int link) const {
    frame_.inner[link].current = true;
    return *frame_.inner[link].blob;
  }
  // Gives the outputs that links are tied to.
  void Finish() const;

 private:
  struct Inner {
    Blob* blob = nullptr;
    bool current = false;  // If not, the blob is only memory from an earlier run.
  };
  struct Frame {
    Frame(const NestedNets& nets, const WorkspaceOptions& options);

    Workspace workspace;
    std::vector<Inner> inner;                           // One for each link.
    std::deque<std::deque<internal::RunState>> states;  // For each plan of each net that has run.
  };

  void OnStep(const StepEvent& event) override;
  const NestedNets::Compiled& compiled() const { return Packed<NestedNets::Compiled>(); }
  Frame& FrameOf(int branch) const;
  void Enter(int link) const;
  void EnterAll() const;
  bool StaysInWorkspace(const NestedNets::Link& link) const;
  void FinishUnlisted() const;

  const NestedNets& nets_;
  Frame& frame_;
  RunOptions options_;
  std::atomic<int64_t> nested_ticks_{0};
};

}  // namespace doppio
