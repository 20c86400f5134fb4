#include "core/executor/peers.h"

#include <atomic>
#include <exception>

namespace doppio::internal {
namespace {

std::atomic<PeerAlarm> the_alarm{nullptr};  // Points to code, and so orders nothing.

}  // namespace

void SetPeerAlarm(PeerAlarm alarm) { the_alarm.store(alarm, std::memory_order_relaxed); }

void AlarmPeers(uint32_t traits) {
  const PeerAlarm alarm = the_alarm.load(std::memory_order_relaxed);
  if (alarm == nullptr || (traits & kHasPeers) == 0) return;
  try {
    throw;
  } catch (const std::exception& error) {
    alarm(error.what());
  } catch (...) {
    alarm("an exception of an unknown type");
  }
}

}  // namespace doppio::internal
