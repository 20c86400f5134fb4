// Each layer of a DenseNet reads the results of all earlier ones, and each Concat copies them all
// again. A convolution that normalizes its input copies it anyway, so it can read the parts itself.

#include <algorithm>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/registry/passes.h"
#include "operators/common/feature_map_traits.h"
#include "operators/conv/conv.h"
#include "passes/absorb.h"

namespace doppio {
namespace {

// It keeps the number of edges linear in the size of the net.
constexpr size_t kMostParts = 64;

bool JoinsChannels(const Node* node) {
  const auto joins = TraitOf<traits::Joins>(node);
  return joins && (joins->axis == 3 || joins->axis == -1) && node->control_inputs.empty() &&
         std::none_of(node->outputs.begin() + 1, node->outputs.end(),
                      [](const Value* value) { return value->used(); });
}

bool CanReadParts(const Node* node) {
  const Conv* conv = node->As<Conv>();
  return conv != nullptr && !conv->input_scale.empty() && node->inputs.size() <= Conv::kResidual;
}

void DissolveConcats(Graph& graph) {
  struct Reads {
    int by_convolutions = 0, by_concats = 0;
  };
  std::unordered_map<const Value*, Reads> reads;
  for (const Node* node : graph.Nodes()) {
    if (CanReadParts(node)) ++reads[node->inputs[Conv::kX]].by_convolutions;
    if (!JoinsChannels(node)) continue;
    for (const Value* input : node->inputs) ++reads[input].by_concats;
  }

  // The parts of the results that nothing will need as a whole.
  std::unordered_map<const Value*, std::vector<Value*>> parts_of;
  for (Node* node : graph.Nodes()) {
    if (CanReadParts(node) && parts_of.contains(node->inputs[Conv::kX])) {
      const std::vector<Value*>& parts = parts_of.at(node->inputs[Conv::kX]);
      std::vector<Value*> inputs = node->inputs;
      if (inputs.size() == Conv::kBias) {
        inputs.push_back(AddVector(graph, *node, "/bias",
                                   std::vector<float>((*Conv::ConstantWeights(*node))[0])));
      }
      inputs[Conv::kX] = parts.front();
      inputs.insert(inputs.end(), parts.begin() + 1, parts.end());
      graph.SetInputs(node, std::move(inputs));
      node->op = internal::Box(new ConvOfParts{*node->As<Conv>()});
      node->schema = FindSchema("ConvOfParts");
      node->origins[0].translator = nullptr;  // It would take the first part for all of X.
    }
    if (!JoinsChannels(node)) continue;
    std::vector<Value*> parts;
    for (Value* input : node->inputs) {
      const auto found = parts_of.find(input);
      if (found == parts_of.end()) {
        parts.push_back(input);
      } else {
        parts.insert(parts.end(), found->second.begin(), found->second.end());
      }
    }
    const Value* whole = node->outputs[0];
    const auto [by_convolutions, by_concats] = reads[whole];
    if (parts != node->inputs) {
      graph.SetInputs(node, parts);
      node->origins[0].translator = nullptr;
    }
    if (by_convolutions > 0 && by_convolutions + by_concats == whole->reads && !whole->fetched() &&
        parts.size() > 1 && parts.size() <= kMostParts) {
      parts_of[whole] = std::move(parts);
    }
  }
}
DOPPIO_PASS(DissolveConcats);

}  // namespace
}  // namespace doppio
