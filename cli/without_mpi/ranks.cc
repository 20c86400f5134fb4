#include "cli/ranks.h"

#include "doppio/error.h"
#include "operators/collective/launcher.h"

namespace doppio::tools {

// Otherwise every process would take itself for rank 0.
void JoinRanks() {
  DOPPIO_CHECK(!collective::StartedAsRank(), "it was started as an MPI rank, but ",
               collective::kHowToGetMpi);
}

void LeaveRanks() {}
void AbortRanks() {}
int Rank() { return 0; }
int RankCount() { return 1; }
double GreatestOfRanks(double value) { return value; }

}  // namespace doppio::tools
