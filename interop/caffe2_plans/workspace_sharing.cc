#include "interop/caffe2_plans/workspace_sharing.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "doppio/schema.h"

namespace doppio::internal {

bool WorkspaceSharing::Claim::Overlaps(const Claim& other) const {
  return everything || other.everything || std::ranges::any_of(blobs, [&](Blob* blob) {
           return std::ranges::binary_search(other.blobs, blob);
         });
}

void WorkspaceSharing::Run(const Net& net, Workspace& workspace, const RunOptions& options) {
  std::unique_lock lock(mutex_);
  Claim wanted{{}, (net.traits() & kUnlistedBlobs) != 0};
  for (const std::string& name : net.outputs()) wanted.blobs.push_back(&workspace.CreateBlob(name));
  std::ranges::sort(wanted.blobs);
  const auto claim = claims_.insert(claims_.end(), std::move(wanted));
  released_.wait(lock, [&] {
    return std::none_of(claims_.begin(), claim,
                        [&](const Claim& earlier) { return claim->Overlaps(earlier); });
  });

  std::exception_ptr error;
  try {
    if (claim->everything) {
      net.Run(workspace, options);
    } else {
      RunOnSnapshot(net, workspace, options, lock);
    }
  } catch (...) {
    error = std::current_exception();
  }
  if (!lock.owns_lock()) lock.lock();
  claims_.erase(claim);
  released_.notify_all();
  if (error) std::rethrow_exception(error);
}

void WorkspaceSharing::RunOnSnapshot(const Net& net, Workspace& workspace,
                                     const RunOptions& options,
                                     std::unique_lock<std::mutex>& lock) {
  std::vector<Workspace>& idle = idle_[&net];
  // A child's options have a random stream of their own.
  if (idle.empty()) idle.emplace_back(workspace.NewChild().options());
  Workspace snapshot = std::move(idle.back());
  idle.pop_back();
  const auto for_inputs = [&](const auto& action) {
    std::ranges::for_each(net.inputs(), action);
    std::ranges::for_each(net.optional_inputs(), action);
  };
  for_inputs([&](const std::string& name) {
    if (const Blob* blob = workspace.FindBlob(name)) snapshot.CreateBlob(name) = *blob;
  });

  lock.unlock();
  net.Run(snapshot, options);
  lock.lock();

  for (const std::string& name : net.outputs()) {
    workspace.CreateBlob(name) = std::exchange(snapshot.CreateBlob(name), Blob());
  }
  for_inputs([&](const std::string& name) { snapshot.CreateBlob(name) = Blob(); });
  idle.push_back(std::move(snapshot));
}

}  // namespace doppio::internal
