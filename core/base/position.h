#pragma once

#include <string>
#include <string_view>

#include "doppio/detail/text.h"

namespace doppio {

// The prefix of a message, as in `net.pbtxt:7: `. An empty source and a line of 0 are left out.
inline std::string SourcePosition(std::string_view source, int line) {
  if (line <= 0) return source.empty() ? "" : Text(source, ": ");
  return source.empty() ? Text("line ", line, ": ") : Text(source, ':', line, ": ");
}

}  // namespace doppio
