#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/detail/text.h"

// Output for scripts, and for people who wait.

namespace doppio::tools {

// In quotes and escaped. Bytes that are not UTF-8 become U+FFFD.
std::string JsonString(std::string_view text);

// `format` gives the JSON of an item.
template <class T, class F>
std::string JsonList(const std::vector<T>& items, const F& format) {
  std::vector<std::string> texts;
  for (const T& item : items) texts.push_back(format(item));
  return Text('[', Join(texts), ']');
}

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
