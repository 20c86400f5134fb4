#include "core/api/idle_workspaces.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "core/executor/run_state.h"
#include "core/executor/workspace_data.h"

namespace doppio::internal {
namespace {

constexpr int64_t kNotWorthDropping = 1 << 20;
constexpr uint64_t kRequestsBeforeDropping = 16;
// A smaller workspace never expires, so that the first request after a pause finds it.
constexpr int64_t kLeastThatExpires = 16 << 20;
constexpr std::chrono::seconds kLifetime{1};

}  // namespace

IdleWorkspaces::~IdleWorkspaces() {
  if (!sweeper_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  sweeper_.join();
}

std::optional<Workspace> IdleWorkspaces::Take() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) return std::nullopt;
  Workspace workspace = std::move(idle_.back().workspace);
  idle_.pop_back();
  return workspace;
}

void IdleWorkspaces::Return(Workspace workspace) {
  Workspace::Data& data = Workspace::Data::Of(workspace);
  for (auto& [name, blob] : data.blobs) blob = Blob();
  int64_t bytes = 0;
  bool oversized = false;
  for (const Workspace::Data::NetState& state : data.states) {
    for (const auto& plan : state.plans) {
      bytes += plan->footprint();
      oversized |= plan->oversized();
    }
  }
  if (oversized) bytes = 0;  // It is dropped, which also frees what its operators keep.
  const bool expires = bytes >= kLeastThatExpires;
  const Clock::time_point expiry = expires ? Clock::now() + kLifetime : Clock::time_point::max();

  std::vector<Workspace> dropped;  // Freed after the lock is released.
  const std::lock_guard lock(mutex_);
  ++requests_;
  for (auto idle = idle_.begin(); idle != idle_.end();) {
    if (idle->bytes > 2 * bytes + kNotWorthDropping &&
        requests_ - idle->request >= kRequestsBeforeDropping) {
      dropped.push_back(std::move(idle->workspace));
      idle = idle_.erase(idle);
    } else {
      ++idle;
    }
  }
  if (!oversized) idle_.push_back({std::move(workspace), bytes, requests_, expiry});
  if (!expires || sweeper_has_timer_) return;
  try {
    if (!sweeper_.joinable()) sweeper_ = std::thread([this] { Sweep(); });
    changed_.notify_one();
  } catch (const std::system_error&) {
    // The system has no more threads to give. The next request tries again.
  }
}

void IdleWorkspaces::Sweep() {
  for (std::unique_lock lock(mutex_); !stopping_;) {
    const auto first = std::ranges::min_element(idle_, {}, &Idle::expiry);
    sweeper_has_timer_ = first != idle_.end() && first->expiry != Clock::time_point::max();
    if (!sweeper_has_timer_) {
      changed_.wait(lock);
    } else if (const Clock::time_point expiry = first->expiry; Clock::now() < expiry) {
      changed_.wait_until(lock, expiry);
    } else {
      std::optional<Workspace> dropped = std::move(first->workspace);
      idle_.erase(first);
      lock.unlock();
      dropped.reset();
      lock.lock();
    }
  }
}

}  // namespace doppio::internal
