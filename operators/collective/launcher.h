#pragma once

#include <cstdlib>

namespace doppio::collective {

// Whether mpirun or a batch system started this process. MPI itself can tell only after MPI_Init,
// which takes a lone process a noticeable time and starts a daemon.
inline bool StartedAsRank() {
  return std::getenv("OMPI_COMM_WORLD_RANK") != nullptr || std::getenv("PMIX_RANK") != nullptr ||
         std::getenv("PMI_RANK") != nullptr;
}

inline constexpr const char* kHowToGetMpi =
    "this build of Doppio has no MPI; install one (on Debian, libopenmpi-dev and openmpi-bin), and "
    "configure with -DDOPPIO_MPI=ON";

}  // namespace doppio::collective
