#pragma once

#include <google/protobuf/text_format.h>

#include <string>
#include <string_view>

#include "core/io/file.h"
#include "doppio/net_spec.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio::io {

using Locations = google::protobuf::TextFormat::ParseInfoTree;

// Where a message came from.
struct Provenance {
  std::string_view source{};
  const Locations* locations = nullptr;  // Null unless it was text.
  int lines_before = 0;                  // Those of the file that precede the parsed text.
  int depth = 0;                         // The number of nets around it.
};

NetSpec ToSpec(const NetDef& def, const Provenance& from);
OpSpec ToSpec(const OperatorDef& def, const Provenance& from);
Argument ToSpec(const ArgumentDef& def, const Provenance& from);

// Throws unless `bytes` are that message in binary form.
void ParseBinary(std::string_view bytes, google::protobuf::Message& message);

// Reads a binary NetDef, with its large lists of floats copied once. Errors do not name `source`.
NetSpec ParseBinaryNet(const Input& input, std::string_view source);

// Reads a text NetDef. Errors name `source` and the line.
NetSpec ParseTextNet(std::string_view content, std::string_view source);

// "file:line: ", or as much of it as is known.
std::string Position(std::string_view source, int line);

}  // namespace doppio::io
