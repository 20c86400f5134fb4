#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "doppio/workspace.h"

namespace doppio::internal {

// The workspaces that a Predictor keeps between requests, so that a request on any thread finds a
// settled arena. The one used last is used next. Those beneath it would keep a burst's memory for
// good, so a large one is dropped once many smaller requests, or a second, have passed without it.
class IdleWorkspaces {
 public:
  IdleWorkspaces() = default;
  IdleWorkspaces(const IdleWorkspaces&) = delete;
  IdleWorkspaces& operator=(const IdleWorkspaces&) = delete;
  ~IdleWorkspaces();

  std::optional<Workspace> Take();
  // Empties its blobs, and keeps it unless it has become far too large for its requests.
  void Return(Workspace workspace);

 private:
  using Clock = std::chrono::steady_clock;
  struct Idle {
    Workspace workspace;
    int64_t bytes;
    uint64_t request;  // The count of requests when it was returned.
    Clock::time_point expiry;
  };

  void Sweep();

  std::mutex mutex_;  // Guards all that follows.
  std::vector<Idle> idle_;
  uint64_t requests_ = 0;
  // Drops workspaces as they expire. It starts when the first that can expire is returned.
  std::thread sweeper_;
  std::condition_variable changed_;
  bool sweeper_has_timer_ = false, stopping_ = false;
};

}  // namespace doppio::internal
