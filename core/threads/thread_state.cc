#include "core/threads/thread_state.h"

#include <utility>

#include "doppio/error.h"

namespace doppio::internal {
namespace {

thread_local ThreadState* current = nullptr;

}  // namespace

ThreadState* CurrentThread() { return current; }

int64_t ThreadState::ScratchBytes() const {
  size_t bytes = 0;
  for (const Block& block : scratch) bytes += block.capacity();
  return static_cast<int64_t>(bytes);
}

ThreadScope::ThreadScope(ThreadState& state) {
  if (current == nullptr) current = &state;
  outer_mode_ = std::exchange(current->float_mode, &float_mode_);
}

ThreadScope::~ThreadScope() {
  current->float_mode = outer_mode_;
  if (outer_mode_ == nullptr) current = nullptr;
}

void* PushScratch(int64_t count, size_t item_bytes) {
  ThreadState* const state = current;
  DOPPIO_CHECK(state != nullptr, "Scratch is only for operators and parallel loops");
  if (state->scratch_depth == state->scratch.size()) state->scratch.emplace_back();
  Block& block = state->scratch[state->scratch_depth];
  block.Reserve(count, item_bytes);
  ++state->scratch_depth;
  return block.data();
}

void PopScratch() { --current->scratch_depth; }

}  // namespace doppio::internal
