#include "interop/mpi/mail.h"

#include <algorithm>

#include "interop/mpi/check.h"

namespace doppio::collective {
namespace {

constexpr int kGreetingTag = 0, kLetterTag = 1;
// A notice is a letter to one of these worlds, with the count as its tag.
constexpr int64_t kFailed = -1, kFinished = -2;
// MPI sends short messages at once, so that they arrive even if the sender calls it no more.
constexpr size_t kLongestReason = 900;

}  // namespace

Mail::Mail(MPI_Comm communicator) : communicator_(communicator) {
  Check(MPI_Comm_rank(communicator, &rank_));
  Check(MPI_Comm_size(communicator, &size_));
  // MPI connects two ranks on their first message, which takes the attention of both.
  for (int step = 1; step < size_; ++step) {
    Check(MPI_Sendrecv(nullptr, 0, MPI_BYTE, (rank_ + step) % size_, kGreetingTag, nullptr, 0,
                       MPI_BYTE, (rank_ + size_ - step) % size_, kGreetingTag, communicator,
                       MPI_STATUS_IGNORE));
  }
}

uint64_t Mail::Send(int destination, Letter letter) {
  letter.envelope().source = rank_;
  InTransit& sent =
      leaving_.emplace(++tickets_, InTransit{std::move(letter), destination}).first->second;
  const std::span<std::byte> bytes = sent.letter.bytes.span();
  Check(MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, destination, kLetterTag,
                  communicator_, &sent.request));
  return tickets_;
}

void Mail::Announce(const Notice& notice) {
  const auto reason =
      std::as_bytes(std::span(notice.reason)).first(std::min(notice.reason.size(), kLongestReason));
  for (int rank = 0; rank < size_; ++rank) {
    if (rank == rank_) continue;
    Letter letter(std::ssize(reason));
    letter.envelope() = {.world = notice.finished ? kFinished : kFailed, .tag = notice.completed};
    std::ranges::copy(reason, letter.content().begin());
    Send(rank, std::move(letter));
  }
}

void Mail::Poll() {
  for (;;) {
    int found = 0, bytes = 0;
    MPI_Status status;
    Check(MPI_Iprobe(MPI_ANY_SOURCE, kLetterTag, communicator_, &found, &status));
    if (found == 0) break;
    Check(MPI_Get_count(&status, MPI_BYTE, &bytes));
    InTransit next{Letter(bytes - static_cast<int64_t>(sizeof(Letter::Envelope))),
                   status.MPI_SOURCE};
    InTransit& coming = arriving_[status.MPI_SOURCE].emplace_back(std::move(next));
    Check(MPI_Irecv(coming.letter.bytes.data(), bytes, MPI_BYTE, coming.peer, kLetterTag,
                    communicator_, &coming.request));
  }
  for (auto sent = leaving_.begin(); sent != leaving_.end();) {
    sent = IsDone(sent->second.request) ? leaving_.erase(sent) : std::next(sent);
  }
  for (auto source = arriving_.begin(); source != arriving_.end();) {
    std::list<InTransit>& queue = source->second;
    for (; !queue.empty() && IsDone(queue.front().request); queue.pop_front()) {
      Deliver(queue.front());
    }
    source = queue.empty() ? arriving_.erase(source) : std::next(source);
  }
}

void Mail::Deliver(InTransit& arrived) {
  const Letter::Envelope envelope = arrived.letter.envelope();
  if (envelope.world >= 0) return letters_.push_back(std::move(arrived.letter));
  const std::span<std::byte> reason = arrived.letter.content();
  notices_[arrived.peer] = {envelope.world == kFinished,
                            envelope.tag,
                            {reinterpret_cast<const char*>(reason.data()), reason.size()}};
}

}  // namespace doppio::collective
