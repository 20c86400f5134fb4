#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

// Output for scripts, and a progress line for terminals.

namespace doppio::tools {

using Json = nlohmann::ordered_json;

// Prints one line. Bytes that are not UTF-8 become U+FFFD, and numbers that are not finite null.
void PrintJson(const Json& json);

// An array of `format(item)` for each item.
template <class T, class F>
Json JsonList(const std::vector<T>& items, const F& format) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(format(item));
  return list;
}

// Rounds to a number of decimal places.
double Rounded(double value, int decimals);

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
