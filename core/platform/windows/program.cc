#include "core/platform/program.h"

#include <process.h>

#include "core/platform/file.h"
#include "core/platform/windows/wide_text.h"
#include "doppio/error.h"

namespace doppio::platform {

int RunProgram(std::vector<std::string> arguments) {
  // The arguments are joined into one line, which the program splits again at unquoted spaces.
  std::vector<std::wstring> quoted;
  for (const std::string& argument : arguments) {
    DOPPIO_CHECK(argument.find('"') == std::string::npos && !argument.ends_with('\\'),
                 "cannot pass ", Quoted(argument), " to a program");
    quoted.push_back(Wide(Text('"', argument, '"')));
  }
  std::vector<const wchar_t*> argv;
  for (const std::wstring& argument : quoted) argv.push_back(argument.c_str());
  argv.push_back(nullptr);
  const intptr_t status = _wspawnvp(_P_WAIT, Wide(arguments[0]).c_str(), argv.data());
  DOPPIO_CHECK(status != -1, "cannot start ", arguments[0], ": ", LastFailure());
  return static_cast<int>(status);
}

}  // namespace doppio::platform
