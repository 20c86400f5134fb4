#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace doppio::formatting {

using Json = nlohmann::ordered_json;

// One line. Bytes that are not UTF-8 become U+FFFD, and numbers that are not finite null.
inline std::string JsonText(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// An array of `format(item)` for each item.
template <class T, class F>
Json JsonList(const std::vector<T>& items, const F& format) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(format(item));
  return list;
}

}  // namespace doppio::formatting
