#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "doppio/run_options.h"
#include "doppio/workspace.h"

namespace doppio::internal {

// Lets threads run nets side by side on one workspace and its children. A net works on a snapshot
// of its inputs, and its outputs appear together when it ends. Nets that write the same blob take
// turns in the order of arrival, so no update is lost and none starves.
class WorkspaceSharing {
 public:
  void Run(const Net& net, Workspace& workspace, const RunOptions& options);

  // Hold this for any other use of those workspaces.
  std::unique_lock<std::mutex> Lock() { return std::unique_lock(mutex_); }

 private:
  struct Claim {
    std::vector<Blob*> blobs;  // Sorted.
    bool everything = false;

    bool Overlaps(const Claim& other) const;
  };

  void RunOnSnapshot(const Net& net, Workspace& workspace, const RunOptions& options,
                     std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable released_;
  std::list<Claim> claims_;  // Of the nets that run or wait, oldest first.
  // Snapshots are kept between runs for their arenas and packed weights.
  std::map<const Net*, std::vector<Workspace>> idle_;
};

}  // namespace doppio::internal
