#include "doppio/net_file.h"

#include "core/base/error_kind.h"
#include "core/cpu/float_mode.h"
#include "core/io/conversion.h"
#include "core/io/file.h"
#include "core/io/net_syntax.h"

namespace doppio {
namespace io {

NetSpec ParseNet(const Input& input, const std::string& source, Syntax syntax) {
  const cpu::FloatMode float_mode;
  DOPPIO_CHECK(!syntax.is_plan, Provenance{source}.Position(), "the file holds a plan, not a net");
  if (syntax.is_text) return ParseTextNet(input.View(), source);
  return Within(source, [&] { return ParseBinaryNet(input, source); });
}

NetSpec ParseNet(const Input& input, const std::string& source) {
  return ParseNet(input, source, DetectSyntax(input, source));
}

void ParseMessage(std::string_view content, const std::string& source, Syntax syntax,
                  google::protobuf::Message& message, Locations* locations) {
  if (syntax.is_text) return ParseText(content, source, message, locations);
  Within(source, [&] { ParseBinary(content, message); });
}

}  // namespace io

NetSpec ReadNet(const std::string& path) {
  return io::ParseFile(path, [&](const io::Input& file) { return io::ParseNet(file, path); });
}

NetSpec ParseNet(std::string_view content, const std::string& source) try {
  return io::ParseNet(io::Input(content), source);
} catch (...) {
  RethrowAs(ErrorKind::kInvalidModel);
}

}  // namespace doppio
