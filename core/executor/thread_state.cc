#include "core/executor/thread_state.h"

#include "doppio/error.h"

namespace doppio::internal {
namespace {

thread_local ThreadState* current = nullptr;

}  // namespace

ThreadState* CurrentThread() { return current; }

ThreadScope::ThreadScope(ThreadState& state) : installed_(current == nullptr) {
  if (installed_) current = &state;
}

ThreadScope::~ThreadScope() {
  if (installed_) current = nullptr;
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
