#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>

namespace doppio {

class Mailbox;

// A share of some work, for one thread.
class Offer {
 public:
  // Does the work, and calls `mailbox.Release()`.
  virtual void Run(Mailbox& mailbox) noexcept = 0;

 protected:
  ~Offer() = default;
};

// How one thread, the receiver, is given work. It has room for one offer. An idle receiver polls
// only this cache line, so it disturbs no other thread, and it is woken only by an offer of its
// own. Whoever posted an offer can withdraw it until it is accepted, and so never waits for a
// receiver that is asleep or has lost its processor.
//
//            Post           Receive            Release
//     free  ----->  posted  ------->  accepted  ------->  free
//           <-----
//          Withdraw
//
// A free receiver is either polling or asleep. All changes of state are sequentially consistent,
// so the receiver sees what was written before Post, and AwaitRelease what was before Release.
class alignas(64) Mailbox {
 public:
  enum class Delivery : uint8_t { kRefused, kDelivered, kWoken };

  // Closed, until its receiver calls Release.
  Mailbox() = default;
  // Free. The first Post calls `start`, which starts the receiver.
  explicit Mailbox(std::function<void()> start) : state_(kAsleep), start_(std::move(start)) {}

  bool IsFree() const { return state_.load() <= kAsleep; }
  // Refused unless the receiver is free.
  Delivery Post(Offer& offer) { return Deliver(Word(offer)); }
  // Returns whether the offer was still there.
  bool Withdraw(const Offer& offer);
  // Returns when the receiver is not working on this offer.
  void AwaitRelease(const Offer& offer);
  // Makes Serve return. The receiver must be free.
  void Close() { Deliver(kClosed); }

  // For the receiver. Serve runs offers until the mailbox is closed, and calls `tidy`, if it is
  // given, before each sleep and after every so many offers.
  void Serve(void (*tidy)() = nullptr);
  void Release();

 private:
  // A state is one of these, or an offer's address plus flags.
  static constexpr uintptr_t kPolling = 0, kAsleep = 1, kClosed = 2;
  static constexpr uintptr_t kAccepted = 1, kAwaited = 2;

  static uintptr_t Word(const Offer& offer) { return reinterpret_cast<uintptr_t>(&offer); }
  Delivery Deliver(uintptr_t word);
  void Sleep();

  std::atomic<uintptr_t> state_{kClosed};
  alignas(64) std::mutex mutex_;  // Held to enter or leave kAsleep, and to set kAwaited.
  std::condition_variable changed_;
  std::function<void()> start_;
};

}  // namespace doppio
