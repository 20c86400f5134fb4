#pragma once

#include <mpi.h>

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "interop/mpi/mail.h"

namespace doppio::collective {

// A world's communicator, and all memory that a call in flight on it refers to.
struct Channel {
  static constexpr int kVotes = 3;

  // Starts the call that opens every collective: the greatest of each vote, in place.
  int StartMeeting() {
    meeting = true;
    return MPI_Iallreduce(MPI_IN_PLACE, votes, kVotes, MPI_INT64_T, MPI_MAX, communicator,
                          &request);
  }

  MPI_Comm communicator = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  int64_t calls = 0;     // Started so far.
  bool meeting = false;  // Whether the last was a meeting.
  int64_t votes[kVotes] = {};
  Buffer<std::byte> outbox, inbox;
  Buffer<int> shares;
  MPI_Comm duplicate = MPI_COMM_NULL;
};

// What ends a wait early, apart from other ranks.
struct Patience {
  const WorkContext& ctx;
  std::chrono::milliseconds timeout;  // Zero for none.
};

// This process's part in a session. While nets run it makes only calls that do not block, one
// thread at a time, and between polls looks out for the other ranks' notices. A wait that throws
// stops the job: it sends a notice of its own, and refuses all work until Recover. Any thread may
// call any function.
class Job {
 public:
  // The channel from which CreateCommonWorld clones the others.
  static constexpr int64_t kFirstChannel = 0;

  explicit Job(MPI_Comm communicator);

  int rank() const { return mail_.rank(); }
  int size() const { return mail_.size(); }

  // `id`, from 0 and below 2^62, names the channel alike on all ranks. The job takes over the
  // communicator.
  void Open(int64_t id, MPI_Comm communicator);
  // Good until Recover. Throws if the job has stopped, since its memory may then still be in use.
  Channel& ChannelOf(int64_t id);
  void Release(int64_t id) noexcept;

  // Has `start` begin a collective call, and waits for it. It returns MPI's error code.
  void Complete(Channel& channel, const Patience& patience, const std::function<int()>& start);
  void Send(const Patience& patience, int destination, Letter letter);
  Letter Receive(const Patience& patience, const Letter::Envelope& wanted);

  void Stop(std::string_view reason);
  // These wait for every rank to call one of them.
  void Recover();
  void Finish();

 private:
  using Lock = std::unique_lock<std::mutex>;

  // Polls until `done()`, which may throw. `idle` says that little data is expected meanwhile.
  void Await(Lock& lock, const Patience* patience, bool idle, const std::function<bool()>& done);
  void CheckRunning() const;
  // Sends the notice, unless one has been sent.
  void Announce(std::string reason, bool finished = false);
  [[noreturn]] void FailFor(int rank);
  // Waits for all ranks to stop and to say whether they go on. Unless all do, it ends the job.
  bool AllGoOn(Lock& lock, bool go_on);
  // These two block, and so are for when all ranks have stopped.
  void TakeGreatest(std::span<int64_t> values) const;
  void Repair(int64_t id);
  void Close(std::unique_ptr<Channel> channel) noexcept;

  std::mutex mutex_;  // Guards all below, and every call of MPI.
  MPI_Comm communicator_ = MPI_COMM_NULL;
  Mail mail_;
  std::map<int64_t, std::unique_ptr<Channel>> channels_;
  int64_t started_ = 0, completed_ = 0;  // Collective calls on all channels.
  std::optional<std::string> stopped_;   // The reason.
};

}  // namespace doppio::collective
