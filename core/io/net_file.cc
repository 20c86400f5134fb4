#include "doppio/net_file.h"

#include "core/io/file.h"
#include "core/io/net_syntax.h"
#include "core/platform/platform.h"

namespace doppio {
namespace io {

NetSpec ParseNet(std::string_view content, const std::string& source, Syntax syntax) {
  DOPPIO_CHECK(!syntax.is_plan, Position(source, 0), "the file holds a plan, not a net");
  if (!syntax.is_text) return Within(source, [&] { return ParseBinaryNet(content, source); });
  google::protobuf::Arena arena;
  NetDef& def = *NetDef::default_instance().New(&arena);
  Locations locations;
  ParseText(content, source, def, &locations);
  return ToSpec(def, {source, &locations});
}

void ParseMessage(std::string_view content, const std::string& source, Syntax syntax,
                  google::protobuf::Message& message) {
  if (syntax.is_text) return ParseText(content, source, message, nullptr);
  Within(source, [&] { ParseBinary(content, message); });
}

}  // namespace io

NetSpec ReadNet(const std::string& path) {
  return ParseNet(io::AsText(platform::MapFile(path).bytes), path);
}

NetSpec ParseNet(std::string_view content, const std::string& source) {
  return io::ParseNet(content, source,
                      io::Within(source, [&] { return io::DetectSyntax(content); }));
}

}  // namespace doppio
