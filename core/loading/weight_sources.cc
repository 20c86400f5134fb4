#include "core/loading/weight_sources.h"

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <vector>

#include "core/base/edit_distance.h"

namespace doppio::loading {
namespace {

// Whether the names are equal but for case, or for a scope such as "gpu_0/" on one of them.
bool SameButForCaseOrScope(std::string_view a, std::string_view b) {
  if (a.size() < b.size()) std::swap(a, b);
  const size_t scope = a.size() - b.size();
  return (scope == 0 || a[scope - 1] == '/') && EditDistance(a.substr(scope), b, 0) == 0;
}

std::string NearestOf(const std::vector<std::string>& names, const std::string& name) {
  constexpr size_t kFarthest = 64;  // Bounds the time for very long names.
  return std::ranges::min(names, {}, [&](const std::string& other) {
    return SameButForCaseOrScope(name, other) ? 0 : 1 + EditDistance(name, other, kFarthest);
  });
}

}  // namespace

void WeightSources::AddGiven(const std::string& name, const std::string& file) {
  given_.emplace(name, file);
}

const std::string* WeightSources::FileOf(const std::string& name) const {
  const auto found = given_.find(name);
  return found != given_.end() ? &found->second : nullptr;
}

void WeightSources::Trace(const NetSpec& init_net) {
  VisitOperators(init_net, [&](const OpSpec& op) {
    // An operator such as Load with load_all may have replaced any fill.
    if (op.outputs.empty() && op.type == "Load") made_.clear();
    Made made{op.type};
    for (const std::string& name : op.inputs) {
      read_by_init_.insert(name);
      made.derived |= given_.contains(name);
      if (const auto source = made_.find(name); source != made_.end()) {
        made.derived |= source->second.derived;
        if (made.random_fill.empty()) made.random_fill = source->second.random_fill;
      }
    }
    for (const std::string& name : op.outputs) {
      if (IsRandomFill(op)) made.random_fill = name;
      if (!given_.contains(name)) made_[name] = made;
    }
  });
}

void WeightSources::CheckComplete(const NameSet& needed) const {
  std::vector<std::string> unused;
  for (const auto& [name, file] : given_) {
    if (!needed.contains(name) && !read_by_init_.contains(name)) unused.push_back(name);
  }
  std::vector<std::string> missing;
  for (const auto& [name, made] : made_) {
    const auto alike = [&own = name](const std::string& other) {
      return SameButForCaseOrScope(own, other);
    };
    if (needed.contains(name) &&
        (!made.random_fill.empty() || (!made.derived && std::ranges::any_of(unused, alike)))) {
      missing.push_back(name);
    }
  }
  if (missing.empty()) return;

  // A random fill is the clearest evidence, so the message is about one if there is any.
  std::ranges::stable_partition(
      missing, [&](const std::string& name) { return !made_.at(name).random_fill.empty(); });
  const std::string& first = missing.front();
  const std::string& fill = made_.at(first).random_fill;
  const std::string& lacking = fill.empty() ? first : fill;
  std::string message =
      Text("the weights lack ", Quoted(lacking), ", so the net would ",
           lacking == first ? "use" : Text("derive ", Quoted(first), " from"), " the init net's ",
           fill.empty() ? made_.at(first).type : "random fill");
  if (!unused.empty()) {
    message += Text("; their nearest unused name is ", Quoted(NearestOf(unused, lacking)));
  }
  if (missing.size() > 1) {
    constexpr size_t kMostShown = 5;
    std::vector<std::string> others;
    for (size_t i = 1; i < missing.size() && i <= kMostShown; ++i) {
      others.push_back(Quoted(missing[i]));
    }
    const size_t more = missing.size() - 1 - others.size();
    message += Text("\n  also from the init net: ", Join(others),
                    more > 0 ? Text(" and ", more, " more") : "");
  }
  FailAs(ErrorKind::kInvalidModel, message,
         "\n  to load only some weights on purpose, set the option partial_weights");
}

std::map<std::string, std::string, std::less<>> WeightSources::Describe() const {
  std::map<std::string, std::string, std::less<>> sources = given_;
  for (const auto& [name, made] : made_) {
    sources[name] = Text("the init net's ", made.type,
                         !made.random_fill.empty() ? " (random)"
                         : made.derived            ? " of given weights"
                                                   : "");
  }
  return sources;
}

}  // namespace doppio::loading
