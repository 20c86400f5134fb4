#pragma once

#include <cstdlib>
#include <string>

#include "doppio/detail/text.h"
#include "tests/scratch_folder.h"

namespace doppio {

// Runs the real program in a scratch folder.
class ProgramTest : public ScratchFolder {
 protected:
  // Returns standard output. The arguments go through the system's shell.
  std::string Succeeds(const std::string& arguments) const {
    EXPECT_EQ(Start(arguments), 0) << arguments << '\n' << Output("stderr");
    return Output("stdout");
  }
  // Expects the exit status 1 and the message on standard error. Returns standard output.
  std::string Fails(const std::string& arguments, std::string_view message) const {
    EXPECT_EQ(Start(arguments), 1) << arguments;
    ExpectContains(Output("stderr"), message);
    return Output("stdout");
  }

  static void ExpectContains(const std::string& text, std::string_view part) {
    EXPECT_NE(text.find(part), std::string::npos) << part << "\nis not in\n" << text;
  }

  // A file's text with Unix line ends.
  std::string Output(std::string_view name) const {
    std::string text = Read(name);
    std::erase(text, '\r');
    return text;
  }

  // Returns the exit status.
  int Start(const std::string& arguments) const {
    const std::filesystem::path previous = std::filesystem::current_path();
    std::filesystem::current_path(At(""));
    const std::string command = Text('"', DOPPIO_PROGRAM, "\" ", arguments, " >stdout 2>stderr");
#ifdef _WIN32
    // cmd.exe drops the outermost quotes.
    const std::u8string text = u8'"' + std::u8string(command.begin(), command.end()) + u8'"';
    const int status = _wsystem(std::filesystem::path(text).c_str());
#else
    const int waited = std::system(Text(DOPPIO_EMULATOR, ' ', command).c_str());
    const int status = WIFEXITED(waited) ? WEXITSTATUS(waited) : -1;
#endif
    std::filesystem::current_path(previous);
    return status;
  }
};

}  // namespace doppio
