#include <map>

#include "core/base/error_kind.h"
#include "doppio/backend.h"

namespace doppio {
namespace {

struct Entry {
  std::unique_ptr<Backend> backend;
  std::string how_to_get_it;
};

// Never destroyed, like the operators' registry.
std::map<std::string, Entry, std::less<>>& Backends() {
  static auto* const backends = new std::map<std::string, Entry, std::less<>>();
  return *backends;
}

}  // namespace

bool RegisterBackend(std::string name, std::unique_ptr<Backend> backend) {
  Entry& entry = Backends()[std::move(name)];
  if (entry.backend) return false;
  entry.backend = std::move(backend);
  return true;
}

bool RegisterMissingBackend(std::string name, std::string how_to_get_it) {
  Backends()[std::move(name)].how_to_get_it = std::move(how_to_get_it);
  return true;
}

const Backend& GetBackend(std::string_view name) {
  if (const auto found = Backends().find(name); found != Backends().end()) {
    DOPPIO_CHECK_AS(kUnsupported, found->second.backend, "this build lacks the backend ",
                    Quoted(name), ": ", found->second.how_to_get_it);
    return *found->second.backend;
  }
  std::vector<std::string> names;
  for (const auto& [known, entry] : Backends()) names.push_back(known);
  DOPPIO_CHECK(!names.empty(), "backends need a build with \"onnxifi\" in DOPPIO_FAMILIES");
  Fail("there is no backend ", Quoted(name), ", only ", Join(names), Suggestion(name, names));
}

}  // namespace doppio
