#pragma once

#include <mpi.h>

#include <string_view>

#include "doppio/error.h"

namespace doppio::collective {

// Throws for an MPI function's error code.
inline void Check(int code) {
  if (code == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(code, text, &length);
  Fail("MPI failed: ", std::string_view(text, static_cast<size_t>(length)));
}

// Also true for MPI_REQUEST_NULL, which a finished request becomes.
inline bool IsDone(MPI_Request& request) {
  int done = 0;
  Check(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
  return done != 0;
}

}  // namespace doppio::collective
