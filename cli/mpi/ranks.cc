#include "cli/ranks.h"

#include <utility>

#include "doppio/error.h"
#include "doppio/mpi_session.h"
#include "operators/collective/launcher.h"

namespace doppio::tools {
namespace {

// Not destroyed on exit, since that would wait for the other ranks.
MpiSession* session = nullptr;

}  // namespace

void JoinRanks() {
  if (!collective::StartedAsRank()) return;
  int provided = 0;
  DOPPIO_CHECK(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided) == MPI_SUCCESS,
               "cannot initialise MPI");
  session = new MpiSession(MPI_COMM_WORLD);
}

void LeaveRanks() {
  if (session == nullptr) return;
  delete std::exchange(session, nullptr);
  MPI_Finalize();
}

void AbortRanks() {
  if (session != nullptr) MPI_Abort(MPI_COMM_WORLD, 1);
}

int Rank() { return session != nullptr ? session->rank() : 0; }
int RankCount() { return session != nullptr ? session->size() : 1; }

double GreatestOfRanks(double value) {
  if (session != nullptr)
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return value;
}

}  // namespace doppio::tools
