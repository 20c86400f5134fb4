#include "core/threads/mailbox.h"

#include <hwy/cache_control.h>

#include <utility>

#include "core/threads/spin.h"

namespace doppio {

Mailbox::Delivery Mailbox::Deliver(uintptr_t word) {
  for (;;) {
    uintptr_t state = kPolling;
    if (state_.compare_exchange_strong(state, word)) return Delivery::kDelivered;
    if (state != kAsleep) return Delivery::kRefused;
    // The lock is held to the end, because a receiver may destroy its mailbox once that is closed.
    const std::lock_guard lock(mutex_);
    if (!state_.compare_exchange_strong(state, word)) continue;
    if (start_ && word != kClosed) std::exchange(start_, nullptr)();
    changed_.notify_all();
    return Delivery::kWoken;
  }
}

bool Mailbox::Withdraw(const Offer& offer) {
  // Load first: even an exchange that fails would take the line from the receiver.
  uintptr_t posted = Word(offer);
  return state_.load() == posted && state_.compare_exchange_strong(posted, kPolling);
}

void Mailbox::AwaitRelease(const Offer& offer) {
  const uintptr_t accepted = Word(offer) | kAccepted;
  if (SpinUntil([&] { return state_.load() != accepted; })) return;
  std::unique_lock lock(mutex_);
  if (uintptr_t state = accepted; !state_.compare_exchange_strong(state, accepted | kAwaited))
    return;
  changed_.wait(lock, [&] { return state_.load() != (accepted | kAwaited); });
}

void Mailbox::Release() {
  const uintptr_t state = state_.exchange(kPolling);
  if (state == kClosed || (state & kAwaited) == 0) return;
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
}

void Mailbox::Sleep() {
  std::unique_lock lock(mutex_);
  if (uintptr_t state = kPolling; !state_.compare_exchange_strong(state, kAsleep)) return;
  changed_.wait(lock, [&] { return state_.load() != kAsleep; });
}

void Mailbox::Serve(void (*tidy)()) {
  constexpr uint32_t kOffersBetweenTidying = 256;
  for (uint32_t offers = 0;;) {
    uintptr_t state = kPolling;
    if (!SpinUntil([&] { return (state = state_.load()) != kPolling; })) {
      if (tidy != nullptr) tidy();
      Sleep();
    } else if (state == kClosed) {
      return;
    } else {
      auto* const offer = reinterpret_cast<Offer*>(state);
      hwy::Prefetch(offer);  // Its cache line then travels during the exchange.
      if (!state_.compare_exchange_strong(state, state | kAccepted)) continue;
      offer->Run(*this);
      if (++offers % kOffersBetweenTidying == 0 && tidy != nullptr) tidy();
    }
  }
}

}  // namespace doppio
