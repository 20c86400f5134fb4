#include "cli/report.h"

#include <cstdio>

#include "cli/command.h"
#include "core/platform/platform.h"
#include "doppio/detail/text.h"

namespace doppio::tools {

void PrintJson(const Json& json) { Print(formatting::JsonText(json) + '\n'); }

Progress::Progress(std::string label, size_t total)
    : label_(std::move(label)), total_(total), visible_(platform::StandardErrorIsTerminal()) {}

Progress::~Progress() {
  if (width_ > 0) std::fprintf(stderr, "\r%s\r", std::string(width_, ' ').c_str());
}

void Progress::Advance() {
  if (!visible_) return;
  const std::string line = Text(label_, ' ', ++done_, '/', total_);
  width_ = line.size();
  std::fprintf(stderr, "\r%s", line.c_str());
}

}  // namespace doppio::tools
