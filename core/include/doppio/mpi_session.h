#pragma once

#include <mpi.h>

#include <memory>

#include "doppio/detail/export.h"

// For builds with DOPPIO_MPI. docs/distributed.md describes the operators.

namespace doppio {

namespace collective {
class Job;
}

// While it lives, the worlds that nets create span the ranks of the host's communicator. Without a
// session they hold this process alone. A process has one session at a time.
//
// The constructor, Recover and the destructor each wait for the same call on all other ranks, and
// no net with collectives may run meanwhile. Doppio's own MPI calls never overlap, but they come
// from any thread: with less than MPI_THREAD_MULTIPLE, the host makes none while such a net runs.
class DOPPIO_API MpiSession {
 public:
  // Works on duplicates of `communicator`, with MPI_ERRORS_RETURN. Throws unless MPI has been
  // initialised with MPI_THREAD_SERIALIZED or more.
  explicit MpiSession(MPI_Comm communicator);
  MpiSession(const MpiSession&) = delete;
  MpiSession& operator=(const MpiSession&) = delete;
  // Call it before MPI_Finalize. Ranks that still wait for this one get an Error.
  ~MpiSession();

  int rank() const;
  int size() const;

  // When a run of a net with collectives fails on one rank, the first operator that needs that rank
  // throws on each of the others, and all later ones throw too. This makes the worlds usable again,
  // and drops tensors that were sent and not received. Throws if a rank has ended its session.
  void Recover();

 private:
  std::shared_ptr<collective::Job> job_;
};

}  // namespace doppio
