#pragma once

#include <string>
#include <unordered_map>

#include "doppio/detail/text.h"

namespace doppio {

// Names for the values of a net that reuses its blobs' names.
class UniqueNames {
 public:
  // The name itself the first time, and later with a number.
  std::string Take(const std::string& wanted) {
    std::string name = wanted;
    while (name.empty() || !repeats_.emplace(name, 0).second) {
      name = Text(wanted, '_', ++repeats_[wanted]);
    }
    return name;
  }

  // Take will not give this name.
  void Reserve(const std::string& name) { repeats_.emplace(name, 0); }

 private:
  std::unordered_map<std::string, int> repeats_;
};

}  // namespace doppio
