#include "interop/mpi/job.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "interop/mpi/check.h"

namespace doppio::collective {
namespace {

using Clock = std::chrono::steady_clock;

// A rank that has waited this long for others to turn up naps between polls.
constexpr std::chrono::milliseconds kSpin{20};
constexpr std::chrono::microseconds kNap{100};

// MPI may write to the memory of a call that was cut short for as long as the process lives.
void KeepForever(std::unique_ptr<Channel> channel) {
  static std::mutex mutex;
  static auto* const kept = new std::vector<std::unique_ptr<Channel>>();
  const std::lock_guard lock(mutex);
  kept->push_back(std::move(channel));
}

MPI_Comm Duplicate(MPI_Comm communicator) {
  MPI_Comm duplicate = MPI_COMM_NULL;
  Check(MPI_Comm_dup(communicator, &duplicate));
  Check(MPI_Comm_set_errhandler(duplicate, MPI_ERRORS_RETURN));
  return duplicate;
}

}  // namespace

Job::Job(MPI_Comm communicator) : communicator_(Duplicate(communicator)), mail_(communicator_) {
  Open(kFirstChannel, Duplicate(communicator_));
}

void Job::Open(int64_t id, MPI_Comm communicator) {
  const Lock lock(mutex_);
  (channels_[id] = std::make_unique<Channel>())->communicator = communicator;
}

Channel& Job::ChannelOf(int64_t id) {
  const Lock lock(mutex_);
  CheckRunning();
  return *channels_.at(id);
}

void Job::Release(int64_t id) noexcept {
  const Lock lock(mutex_);
  if (auto channel = channels_.extract(id)) Close(std::move(channel.mapped()));
}

void Job::Close(std::unique_ptr<Channel> channel) noexcept {
  if (channel->request != MPI_REQUEST_NULL) return KeepForever(std::move(channel));
  MPI_Comm_free(&channel->communicator);
}

void Job::CheckRunning() const { DOPPIO_CHECK(!stopped_, "the ranks have stopped: ", *stopped_); }

void Job::Announce(std::string reason, bool finished) {
  if (stopped_) return;
  stopped_ = std::move(reason);
  mail_.Announce({finished, completed_, *stopped_});
}

void Job::FailFor(int rank) {
  const std::string reason = mail_.notices().at(rank).reason;
  Announce(reason);
  Fail(reason);
}

void Job::Stop(std::string_view reason) {
  const Lock lock(mutex_);
  Announce(Text("rank ", rank(), " failed: ", reason));
}

void Job::Await(Lock& lock, const Patience* patience, bool idle,
                const std::function<bool()>& done) try {
  for (const Clock::time_point start = Clock::now();;) {
    mail_.Poll();
    if (done()) return;
    const Clock::duration waited = Clock::now() - start;
    if (patience != nullptr) {
      CheckRunning();
      patience->ctx.CheckCancelled();
      DOPPIO_CHECK(patience->timeout.count() == 0 || waited < patience->timeout,
                   "other ranks have not answered within the world's timeout_ms, ",
                   patience->timeout.count());
    }
    lock.unlock();
    if (idle && waited > kSpin) {
      std::this_thread::sleep_for(kNap);
    } else {
      std::this_thread::yield();
    }
    lock.lock();
  }
} catch (const std::exception& error) {
  Announce(Text("rank ", rank(), " failed: ", error.what()));
  throw;
}

void Job::Complete(Channel& channel, const Patience& patience, const std::function<int()>& start) {
  Lock lock(mutex_);
  CheckRunning();
  channel.meeting = false;
  Check(start());
  ++channel.calls;
  ++started_;
  Await(lock, &patience, channel.meeting, [&] {
    if (IsDone(channel.request)) return true;
    // A rank that stopped after this call is no obstacle to it. So all fail at the same call.
    for (const auto& [rank, notice] : mail_.notices()) {
      if (notice.completed < started_) FailFor(rank);
    }
    return false;
  });
  ++completed_;
}

void Job::Send(const Patience& patience, int destination, Letter letter) {
  Lock lock(mutex_);
  CheckRunning();
  // Open MPI moves data only during its calls, so this cannot be left to the background.
  const uint64_t ticket = mail_.Send(destination, std::move(letter));
  Await(lock, &patience, false, [&] {
    if (!mail_.IsSending(ticket)) return true;
    if (mail_.notices().contains(destination)) FailFor(destination);
    return false;
  });
}

Letter Job::Receive(const Patience& patience, const Letter::Envelope& wanted) {
  Lock lock(mutex_);
  CheckRunning();
  std::optional<Letter> letter;
  Await(lock, &patience, true, [&] {
    letter = TakeLetter(mail_.letters(), wanted);
    if (letter) return true;
    DOPPIO_CHECK(wanted.source != rank() && size() > 1, "this rank has sent itself no such tensor");
    const bool all_gone = std::ssize(mail_.notices()) == size() - 1;
    for (const auto& [rank, notice] : mail_.notices()) {
      if (wanted.source == kAny ? all_gone || !notice.finished : rank == wanted.source) {
        FailFor(rank);
      }
    }
    return false;
  });
  return std::move(*letter);
}

bool Job::AllGoOn(Lock& lock, bool go_on) {
  if (communicator_ == MPI_COMM_NULL) return false;
  Announce(Text("rank ", rank(), go_on ? " has called Recover" : " has already finished"), !go_on);
  Await(lock, nullptr, true,
        [&] { return std::ssize(mail_.notices()) == size() - 1 && !mail_.IsSending(); });
  // No letter is on its way to this rank now, and none will be until all have passed this point.
  mail_.letters().clear();
  mail_.notices().clear();
  int64_t finishing[] = {go_on ? 0 : 1};
  TakeGreatest(finishing);
  if (finishing[0] == 0) return true;
  stopped_ = "the MpiSession has ended";
  for (auto& [id, channel] : std::exchange(channels_, {})) Close(std::move(channel));
  Check(MPI_Comm_free(&communicator_));
  return false;
}

void Job::TakeGreatest(std::span<int64_t> values) const {
  Check(MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_INT64_T,
                      MPI_MAX, communicator_));
}

void Job::Repair(int64_t id) {
  const auto found = channels_.find(id);
  Channel* const channel = found != channels_.end() ? found->second.get() : nullptr;
  // A rank that lacks the channel counts as far behind.
  const int64_t calls = channel != nullptr ? channel->calls : -2;
  int64_t facts[] = {2 * calls + (channel != nullptr && channel->meeting ? 0 : 1), -calls};
  TakeGreatest(facts);
  const int64_t most = facts[0] / 2, least = -facts[1];
  // Ranks usually stop at a meeting, which those that stayed away can still attend. Then nothing is
  // left in flight, and a service can recover any number of times.
  if (least == most || (least == most - 1 && facts[0] % 2 == 0 && least >= 0)) {
    Check(MPI_Wait(&channel->request, MPI_STATUS_IGNORE));
    if (calls < most) Check(channel->StartMeeting());
    Check(MPI_Wait(&channel->request, MPI_STATUS_IGNORE));
    channel->calls = most;
    return;
  }
  auto fresh = std::make_unique<Channel>();
  fresh->communicator = Duplicate(communicator_);
  fresh->calls = most;
  Close(channel != nullptr ? std::exchange(found->second, std::move(fresh)) : std::move(fresh));
}

void Job::Recover() {
  Lock lock(mutex_);
  DOPPIO_CHECK(AllGoOn(lock, true), "cannot recover: a rank has ended its MpiSession");
  // Visits every channel that any rank has, in order of id.
  for (int64_t id = kFirstChannel; id != INT64_MAX;) {
    Repair(id);
    const auto next = channels_.upper_bound(id);
    int64_t negated[] = {next != channels_.end() ? -next->first : -INT64_MAX};
    TakeGreatest(negated);
    id = -negated[0];
  }
  started_ = completed_ = 0;
  stopped_.reset();
}

void Job::Finish() {
  Lock lock(mutex_);
  AllGoOn(lock, false);
}

}  // namespace doppio::collective
