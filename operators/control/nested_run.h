#pragma once

#include <vector>

#include "doppio/workspace.h"
#include "operators/control/nested_blobs.h"

namespace doppio {

// One run of an operator's nested nets, in a workspace that the operator keeps.
//
// A settled run allocates nothing, because no memory that a step writes stays shared. A blob that
// the nets only read is shared for this run; one that they also write is copied in; and a result
// changes places with the operator's output.
class NestedRun : private OpContext {
 public:
  // Each `branch`, 0 or 1, has a workspace, so that one does not take away the other's memory.
  NestedRun(const NestedBlobs& blobs, const OpContext& ctx, int branch = 0);
  NestedRun(const NestedRun&) = delete;
  NestedRun& operator=(const NestedRun&) = delete;
  // Lets go of all that is shared or borrowed.
  ~NestedRun();

  void Run(const NestedNet& nested) const;
  // What the link holds at this point of the run.
  Blob& blob(int link) const {
    const Inner& inner = frame_.inner[link];
    if (!inner.current) Enter(link);
    return *inner.blob;
  }
  // Gives the operator's outputs.
  void Finish() const;

 private:
  struct Inner {
    Blob* blob = nullptr;
    bool current = false;  // If not, the blob is only memory from an earlier run.
  };
  struct Frame {
    Frame(const NestedBlobs& blobs, const WorkspaceOptions& options);

    Workspace workspace;
    std::vector<Inner> inner;  // One for each link.
  };

  Frame& FrameOf(int branch) const;
  void Enter(int link) const;
  void EnterAll() const;
  bool StaysInWorkspace(const NestedBlobs::Link& link) const;
  void FinishUnlisted() const;

  const NestedBlobs& blobs_;
  Frame& frame_;
};

}  // namespace doppio
