#pragma once

#include <map>
#include <string_view>

#include "doppio/rewrite.h"

namespace doppio::internal {

// The passes of the families that this build has, and the rules of plug-ins, both by name.
// passes/pipeline.cc says when each runs.
struct PassRegistry {
  std::map<std::string_view, Rule> passes;
  std::map<Phase, std::multimap<std::string_view, Rule>> rules;
};
PassRegistry& ThePasses();

}  // namespace doppio::internal

// Registers the function `void Name(Graph&)` as one of Doppio's own passes. It must keep the
// contract of a Rule, and be listed in passes/pipeline.cc.
#define DOPPIO_PASS(Name)                     \
  [[maybe_unused]] const bool kPassOf##Name = \
      ::doppio::internal::ThePasses().passes.emplace(#Name, Name).second
