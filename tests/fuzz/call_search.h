#pragma once

#include <map>
#include <string>
#include <vector>

#include "doppio/schema.h"

namespace doppio::fuzz {

// Finds a valid call of an operator from its declaration and its error messages alone.
//
// It changes one thing at a time, and keeps a call for each distinct message, as a fuzzer does for
// each path through the code: a new message means that some check has been passed. The shapes,
// numbers and words in a message are what the next change tries. Each operator's random numbers
// depend only on its name.
class CallSearch {
 public:
  // Says whether one of that many calls ran. If so, it goes on to give that call extreme sizes,
  // values and arguments, which may cause any Error but nothing worse.
  bool Fuzz(const Schema& schema, int trials);
  // The distinct messages of the last search, one to a line.
  std::string ErrorsOf(const Schema& schema) const { return errors_.at(schema.name); }

 private:
  std::map<std::string, std::vector<Blob>> results_;  // Of each family, to try as inputs.
  std::map<std::string, std::string> errors_;
};

}  // namespace doppio::fuzz
