#pragma once

#include <sstream>
#include <string>
#include <utility>

#include "doppio/detail/text.h"

namespace doppio {

// An operator as text. The lists of blobs are separated by spaces.
inline std::string Op(const std::string& type, const std::string& inputs,
                      const std::string& outputs, const std::string& args = "") {
  std::string text = "op { type: '" + type + "'";
  for (const auto& [field, names] : {std::pair("input", inputs), std::pair("output", outputs)}) {
    std::istringstream words(names);
    for (std::string name; words >> name;) text += Text(' ', field, ": '", name, "'");
  }
  return text + " " + args + " }\n";
}

inline std::string Arg(const std::string& name, const std::string& value) {
  return "arg { name: '" + name + "' " + value + " }";
}

}  // namespace doppio
