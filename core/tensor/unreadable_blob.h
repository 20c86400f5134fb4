#pragma once

#include <string>

namespace doppio {

// Stands in a Blob for something that a file holds and Doppio cannot represent. It is an error only
// where it is used, so it does not block the rest of the file.
struct UnreadableBlob {
  std::string kind;  // Such as `a tensor of "U64"`.
};

}  // namespace doppio
