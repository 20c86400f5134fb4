#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace doppio::fuzz {

// A target feeds arbitrary bytes to one part of Doppio, and says whether they were accepted. Errors
// are the right answer to bad input, and it swallows them; anything else is a finding.
struct Target {
  std::string name;
  bool (*run)(std::string_view bytes);
  std::vector<std::string> (*seeds)();  // Valid inputs to start from.
};

const std::vector<Target>& Targets();

// Builds a net from the bytes and runs it. Its first operator is `type` or, if that is empty, any.
bool RunGeneratedNet(std::string_view bytes, std::string_view type = "");

// Keeps each case small and quick, for the rest of the process.
void LimitMemory();
// A folder for this process's files, which goes when it ends.
const std::string& ScratchFolder();

}  // namespace doppio::fuzz
