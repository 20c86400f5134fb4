#pragma once

#include <cstdint>
#include <string_view>

// What the core knows about operators that wait for other processes.

namespace doppio::internal {

// A Trait of such operators, and of those that hold them in nested nets. It goes with kOrdered.
inline constexpr uint32_t kHasPeers = 1U << 31;

// Sets the function that tells the other processes why a run has failed. Without that they would
// wait for operators that never come, or pair theirs with those of the next run.
using PeerAlarm = void (*)(std::string_view reason);
void SetPeerAlarm(PeerAlarm alarm);

// Passes the exception being handled to the alarm, if the failed net's `traits` have kHasPeers.
void AlarmPeers(uint32_t traits);

}  // namespace doppio::internal
