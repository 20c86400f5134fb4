#pragma once

#include <cstddef>
#include <vector>

#include "doppio/detail/buffer.h"

namespace doppio::internal {

// What a thread needs while it runs operators. A worker has its own; a caller borrows that of the
// workspace, so that a host's short-lived threads allocate nothing and leave nothing behind.
struct ThreadState {
  int index = 0;
  bool others_are_busy = false;  // So its loops are not worth offering to them.
  size_t scratch_depth = 0;
  std::vector<Block> scratch;
};

// Null outside a ThreadScope.
ThreadState* CurrentThread();

// Gives this thread a state for a while, unless it has one.
class ThreadScope {
 public:
  explicit ThreadScope(ThreadState& state);
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope();

 private:
  bool installed_;
};

}  // namespace doppio::internal
