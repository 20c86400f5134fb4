#pragma once

#include <string>

// The program as one of the ranks that mpirun starts. Until JoinRanks, and in a process that was
// started alone, it is rank 0 of 1 and makes no MPI call.

namespace doppio::tools {

// These come from mpi/ or from without_mpi/.
void JoinRanks();
// Waits for the other ranks.
void LeaveRanks();
// Ends this process and all other ranks with status 1, if it has joined them.
void AbortRanks();
int Rank();
int RankCount();
// Every rank must call it.
double GreatestOfRanks(double value);

// The path with this rank's number for each {rank}.
std::string ForRank(std::string path);
// Whether this rank is to write the file: rank 0 alone does, unless the path has {rank}.
bool RankWrites(const std::string& path);

}  // namespace doppio::tools
