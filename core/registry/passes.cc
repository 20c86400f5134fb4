#include "core/registry/passes.h"

namespace doppio {

// Never destroyed, like the operators' registry.
internal::PassRegistry& internal::ThePasses() {
  static auto* const registry = new PassRegistry();
  return *registry;
}

bool RegisterRule(Phase phase, std::string_view name, Rule rule) {
  internal::ThePasses().rules[phase].emplace(name, rule);
  return true;
}

}  // namespace doppio
