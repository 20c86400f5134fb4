// Buffers only grow, so that a net whose batch size varies soon stops allocating. This gives back
// what a few large requests have left behind.

#include <algorithm>

#include "core/executor/run_state.h"

namespace doppio::internal {
namespace {

using Home = Slot::Home;

constexpr int64_t kNotWorthReleasing = 1 << 20;
// Memory is released after this many runs in a row that need under two thirds of it.
constexpr int kSmallRuns = 16;

}  // namespace

void RunState::MeasureMemory() {
  memory_.large_blocks_seen = LargeBlocksAllocated();
  int64_t held = thread_.ScratchBytes(), inputs = 0, values = 0;
  for (const Tensor& buffer : buffers_) held += TensorBinder::Capacity(buffer);
  for (const Slot& slot : slots_) {
    if (slot.home == Home::kConstant) continue;
    (slot.home == Home::kEntry ? inputs : values) += static_cast<int64_t>(slot.type.bytes());
    held += TensorBinder::Capacity(slot.own.tensor());
    if (slot.home == Home::kResult) held += TensorBinder::Capacity(slot.blob->tensor());
  }
  memory_.held = held;
  memory_.peak_inputs = std::max(memory_.peak_inputs, inputs);
  memory_.peak_values = std::max(memory_.peak_values, values);
  memory_.watching = footprint() > kNotWorthReleasing;
  const bool small = inputs < memory_.peak_inputs / 3 * 2 || values < memory_.peak_values / 3 * 2;
  memory_.small_runs = small && memory_.watching ? memory_.small_runs + 1 : 0;
  memory_.release_is_due = memory_.small_runs >= kSmallRuns;
}

void RunState::ReleaseMemory() {
  for (Tensor& buffer : buffers_) buffer = Tensor();
  for (Slot& slot : slots_) {
    if (slot.home == Home::kConstant) continue;
    slot.own = Blob();
    slot.stale = true;
  }
  thread_.scratch.clear();
  memory_ = {};
  inferred_ = false;
}

void RunState::ShrinkResults() {
  for (const int result : plan_.results) {
    Blob& blob = *slots_[result].blob;
    const auto bytes = static_cast<int64_t>(blob.tensor().type().bytes());
    if (TensorBinder::Capacity(blob.tensor()) > 2 * bytes + kNotWorthReleasing) {
      blob = Blob(blob.tensor().Clone());
    }
  }
}

}  // namespace doppio::internal
