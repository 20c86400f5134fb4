#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/cpu/float_mode.h"
#include "doppio/detail/buffer.h"

namespace doppio {
struct WaitingOwner;
}

namespace doppio::internal {

// What a thread needs while it works. A worker has its own. A caller borrows one that it keeps with
// its data, so that a host's short-lived threads allocate nothing and leave nothing behind.
struct ThreadState {
  int index = 0;                 // 0 for a caller; workers count from 1.
  bool others_are_busy = false;  // So its loops are not worth offering to them.
  bool counted = false;          // It is a worker, or among its pool's callers.
  // The owners of the task groups that it works for, innermost first.
  const WaitingOwner* owners = nullptr;
  cpu::FloatMode* float_mode = nullptr;  // That of the innermost ThreadScope.
  size_t scratch_depth = 0;
  std::vector<Block> scratch;

  int64_t ScratchBytes() const;
};

// Null outside a ThreadScope.
ThreadState* CurrentThread();

// Gives this thread a state for a while, unless it has one, and a FloatMode in any case.
class ThreadScope {
 public:
  explicit ThreadScope(ThreadState& state);
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope();

  cpu::FloatMode& float_mode() { return float_mode_; }

 private:
  cpu::FloatMode float_mode_;
  cpu::FloatMode* outer_mode_ = nullptr;  // Null if this scope gave the thread its state.
};

}  // namespace doppio::internal
