#include <algorithm>
#include <string_view>
#include <unordered_set>

#include "doppio/graph.h"
#include "doppio/limits.h"

namespace doppio {
namespace {

using NameSet = std::unordered_set<std::string_view>;

// Returns the net's default outputs, and adds every name that the net uses to `seen`.
std::vector<std::string_view> OutputsOf(const NetSpec& spec, int depth, NameSet& seen) {
  // Going backwards, a name that is first met as an output holds a final value that nothing reads.
  std::vector<std::string_view> outputs;
  const auto meet_outputs = [&](const auto& names) {
    for (auto name = names.rbegin(); name != names.rend(); ++name) {
      if (seen.insert(*name).second) outputs.emplace_back(*name);
    }
  };
  for (auto op = spec.ops.rbegin(); op != spec.ops.rend(); ++op) {
    NameSet nested_names;
    for (auto arg = op->args.rbegin(); arg != op->args.rend(); ++arg) {
      const Schema* const schema = arg->net ? FindSchema(op->type) : nullptr;
      if (schema == nullptr || (schema->traits & kSharesBlobs) == 0 || depth == kMaxNesting)
        continue;
      NameSet names;
      meet_outputs(OutputsOf(*arg->net, depth + 1, names));
      nested_names.merge(names);
    }
    meet_outputs(op->outputs);
    seen.merge(nested_names);
    seen.insert(op->inputs.begin(), op->inputs.end());
  }
  std::ranges::reverse(outputs);
  if (spec.external_outputs.empty()) return outputs;
  outputs.clear();
  NameSet listed;
  for (const std::string& name : spec.external_outputs) {
    if (listed.insert(name).second) outputs.emplace_back(name);
  }
  return outputs;
}

}  // namespace

std::vector<std::string> DefaultOutputs(const NetSpec& spec) {
  NameSet seen;
  const std::vector<std::string_view> outputs = OutputsOf(spec, 0, seen);
  return {outputs.begin(), outputs.end()};
}

}  // namespace doppio
