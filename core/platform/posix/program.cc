#include "core/platform/program.h"

#include <spawn.h>
#include <sys/wait.h>

#include <cerrno>

#include "core/platform/file.h"
#include "doppio/error.h"

extern "C" char** environ;

namespace doppio::platform {

int RunProgram(std::vector<std::string> arguments) {
  std::vector<char*> argv;
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  pid_t child = 0;
  errno = posix_spawnp(&child, argv[0], nullptr, nullptr, argv.data(), environ);
  DOPPIO_CHECK(errno == 0, "cannot start ", arguments[0], ": ", LastFailure());
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    DOPPIO_CHECK(errno == EINTR, "cannot wait for ", arguments[0], ": ", LastFailure());
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace doppio::platform
