#include "doppio/net_file.h"

#include "core/io/file.h"
#include "core/io/net_syntax.h"
#include "core/platform/platform.h"

namespace doppio {

NetSpec ReadNet(const std::string& path) {
  return ParseNet(io::AsText(platform::MapFile(path).bytes), path);
}

NetSpec ParseNet(std::string_view content, const std::string& source) {
  const io::Syntax syntax = io::Within(source, [&] { return io::DetectSyntax(content); });
  DOPPIO_CHECK(!syntax.is_plan, io::Position(source, 0), "the file holds a plan, not a net");
  if (!syntax.is_text) {
    return io::Within(source, [&] { return io::ParseBinaryNet(content, source); });
  }
  NetDef def;
  io::Locations locations;
  io::ParseText(content, source, def, &locations);
  return io::ToSpec(def, {source, &locations});
}

}  // namespace doppio
