#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Output for scripts, and for people who wait.

namespace doppio::tools {

// In quotes and escaped. Bytes that are not UTF-8 become U+FFFD.
std::string JsonString(std::string_view text);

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
