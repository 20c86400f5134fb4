#pragma once

#include <mpi.h>

#include <list>
#include <map>
#include <string>

#include "operators/collective/world.h"

namespace doppio::collective {

// A rank's last word until all ranks recover: that it takes part in nothing more.
struct Notice {
  bool finished = false;  // It has ended its session. Otherwise it has failed.
  int64_t completed = 0;  // The number of collective calls that it saw through.
  std::string reason{};
};

// The letters of all worlds, and the notices. They share one communicator, so that a rank's notice
// arrives after all its letters. Use it from one thread at a time.
class Mail {
 public:
  // Waits for all ranks.
  explicit Mail(MPI_Comm communicator);

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Returns a ticket for IsSending.
  uint64_t Send(int destination, Letter letter);
  // To every other rank.
  void Announce(const Notice& notice);
  // Takes in whatever comes, wanted or not, so that no sender waits for a receiver that waits too.
  void Poll();

  // As of the last poll.
  bool IsSending(uint64_t ticket) const { return leaving_.contains(ticket); }
  bool IsSending() const { return !leaving_.empty(); }
  std::list<Letter>& letters() { return letters_; }
  std::map<int, Notice>& notices() { return notices_; }  // By rank.

 private:
  struct InTransit {
    Letter letter;
    int peer = 0;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void Deliver(InTransit& arrived);

  MPI_Comm communicator_;
  int rank_ = 0, size_ = 0;
  uint64_t tickets_ = 0;
  std::map<uint64_t, InTransit> leaving_;
  std::map<int, std::list<InTransit>> arriving_;  // By source, in order. No list is empty.
  std::list<Letter> letters_;
  std::map<int, Notice> notices_;
};

}  // namespace doppio::collective
