#pragma once

#include <string_view>

#include "core/io/net_proto.h"

// Detects whether a file is text or binary, and a net or a plan. Errors name other kinds of file.

namespace doppio::io {

struct Syntax {
  bool is_text = false;
  bool is_plan = false;
};

// Throws for what is recognisably something else, and for a binary file that is cut short.
Syntax DetectSyntax(const Input& content, std::string_view source);

// Reads a net whose syntax has been detected. Errors name `source`.
NetSpec ParseNet(const Input& input, const std::string& source, Syntax syntax);
// The same for a NetDef or a PlanDef, with all its fields. Only text fills `locations`.
void ParseMessage(std::string_view content, const std::string& source, Syntax syntax,
                  google::protobuf::Message& message, Locations* locations = nullptr);

// Throws with the source, line and column. `locations` may be null.
void ParseText(std::string_view content, std::string_view source,
               google::protobuf::Message& message, Locations* locations);

}  // namespace doppio::io
