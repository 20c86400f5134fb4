#pragma once

#include "core/backend/partitioner.h"
#include "doppio/detail/inspect.h"

namespace doppio {

// The model's graph, with the given types on its entry values. Problems are listed, not thrown.
inline Graph GraphToInspect(Model model, const InspectOptions& options,
                            std::vector<Problem>& problems) {
  CheckOffloadOptions(options.backend, model.net);
  for (const auto& [name, type] : options.input_types) model.weights.erase(name);
  for (const TensorSpec& spec : options.expected_inputs) model.weights.erase(spec.name);
  std::vector<std::string> outputs =
      options.outputs.empty() ? DefaultOutputs(model.net) : options.outputs;
  Graph graph(std::move(model.net), {std::move(outputs), std::move(model.weights), &problems});
  for (Value* value : graph.Values()) {
    const auto given = options.input_types.find(value->name);
    if (value->entry() && given != options.input_types.end()) value->type = given->second;
  }
  return graph;
}

}  // namespace doppio
