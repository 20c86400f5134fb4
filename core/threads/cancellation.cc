#include "core/threads/cancellation.h"

#include <utility>

namespace doppio {
namespace {

thread_local const Cancellation* current = nullptr;

}  // namespace

CancellationScope::CancellationScope(const Cancellation& cancellation)
    : outer_(std::exchange(current, cancellation.possible() ? &cancellation : current)) {}

CancellationScope::~CancellationScope() { current = outer_; }

void CancellationPoll::Check() {
  left_ = kPeriod;
  if (current != nullptr) current->Check(Cancellation::Clock::now());
}

}  // namespace doppio
