#include "core/loading/cut.h"

#include <map>
#include <string>
#include <string_view>

#include "core/loading/net_uses.h"
#include "doppio/graph.h"

namespace doppio::loading {

void CutAtInputs(NetSpec& net, const PredictorOptions& options) {
  struct Uses {
    int writes = 0;
    bool read_before = false, read_after = false;
  };
  std::map<std::string_view, Uses> fed;
  for (const std::string& name : options.inputs) fed[name];
  for (const TensorSpec& spec : options.expected_inputs) fed[spec.name];
  if (fed.empty()) return;
  VisitOperators(net, [&](const OpSpec& op) {
    for (const std::string& name : op.inputs) {
      const auto uses = fed.find(name);
      if (uses == fed.end()) continue;
      (uses->second.writes == 0 ? uses->second.read_before : uses->second.read_after) = true;
    }
    for (const std::string& name : op.outputs) {
      if (const auto uses = fed.find(name); uses != fed.end()) ++uses->second.writes;
    }
  });
  std::erase_if(fed, [](const auto& entry) {
    return entry.second.writes != 1 || entry.second.read_before || !entry.second.read_after;
  });
  if (fed.empty()) return;

  // The values before a cut are no longer read, but must not become default outputs.
  net.external_outputs = DefaultOutputs(net);
  for (const std::string& name : options.outputs.empty() ? net.external_outputs : options.outputs) {
    fed.erase(name);
  }
  for (OpSpec& op : net.ops) {
    for (std::string& name : op.outputs) {
      if (fed.contains(name)) name += " (replaced by an input)";
    }
  }
}

}  // namespace doppio::loading
