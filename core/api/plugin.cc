#include "doppio/plugin.h"

#include <string_view>

#include "core/platform/platform.h"
#include "doppio/detail/plugin_version.h"
#include "doppio/error.h"

namespace doppio {

bool internal::KeepVersionMark(const char* mark) {
  const char* volatile const kept = mark;  // Also through link-time optimisation.
  return kept != nullptr;
}

void LoadPlugin(const std::string& path) {
#if defined(_WIN32) && !defined(DOPPIO_SHARED)
  constexpr bool kCanLoad = false;
#else
  constexpr bool kCanLoad = true;
#endif
  if (!kCanLoad) {
    FailAs(ErrorKind::kUnsupported, "cannot load the plugin ", path,
           ": on Windows that needs Doppio built with BUILD_SHARED_LIBS");
  }
  constexpr std::string_view kMark = DOPPIO_PLUGIN_MARK;
  const std::string content = platform::ReadWholeFile(path);
  // Operators of a plug-in with a library of its own would register there, and not here.
  static constexpr char kLibraryMark[] = "this binary holds the Doppio library";
  internal::KeepVersionMark(kLibraryMark);
  if (content.find(kLibraryMark) != std::string::npos) {
    FailAs(ErrorKind::kUnsupported, "cannot load the plugin ", path,
           ": it holds a copy of Doppio; link it with doppio::plugin, not doppio::doppio");
  }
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
