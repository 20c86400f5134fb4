#pragma once

#include <cstddef>
#include <string>

#include "core/inspect/formatting.h"
#include "core/inspect/json.h"

// Output for scripts, and a progress line for terminals.

namespace doppio::tools {

using formatting::Json;
using formatting::JsonList;
using formatting::Rounded;

// Prints JsonText, and a line break.
void PrintJson(const Json& json);

// Shows "label done/total" on standard error while it lives, if that is a terminal.
class Progress {
 public:
  Progress(std::string label, size_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void Advance();

 private:
  std::string label_;
  size_t total_, done_ = 0, width_ = 0;
  bool visible_;
};

}  // namespace doppio::tools
