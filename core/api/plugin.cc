#include "doppio/plugin.h"

#include <string_view>

#include "core/platform/platform.h"
#include "doppio/detail/plugin_version.h"
#include "doppio/error.h"

namespace doppio {

bool internal::KeepVersionMark(const char* /*mark*/) { return true; }

void LoadPlugin(const std::string& path) {
  constexpr std::string_view kMark = DOPPIO_PLUGIN_MARK;
  const std::string content = platform::ReadWholeFile(path);
  std::string version;
  for (size_t at = content.find(kMark); at != std::string::npos; at = content.find(kMark, at + 1)) {
    version = content.c_str() + at + kMark.size();
    if (version != DOPPIO_VERSION) break;
  }
  if (version != DOPPIO_VERSION) {
    FailAs(ErrorKind::kUnsupported, "cannot load the plugin ", path, ": it was ",
           version.empty() ? "not built against this version of Doppio"
                           : Text("built against Doppio ", Quoted(version)),
           "; rebuild it against " DOPPIO_VERSION);
  }
  platform::LoadPlugin(path);
}

}  // namespace doppio
