#pragma once

#include <string_view>

#include "core/io/net_proto.h"

// Tells text from binary and nets from plans, and says what a file that is neither holds instead.

namespace doppio::io {

struct Syntax {
  bool is_text = false;
  bool is_plan = false;
};

// Throws for what is recognisably something else, and for a binary file that is cut short.
Syntax DetectSyntax(std::string_view content);

// Throws with the source, line and column. `locations` may be null.
void ParseText(std::string_view content, std::string_view source,
               google::protobuf::Message& message, Locations* locations);

}  // namespace doppio::io
