#include "doppio/rewrite.h"

#include <algorithm>
#include <map>

#include "core/executor/lone_call.h"

namespace doppio {
namespace {

constexpr uint32_t kEffects = kSideEffects | kOrdered | kUnlistedBlobs;

// Never destroyed, like the operators' registry.
std::multimap<std::pair<Phase, std::string_view>, Rule>& Rules() {
  static auto* const rules = new std::multimap<std::pair<Phase, std::string_view>, Rule>();
  return *rules;
}

bool IsConstant(const Value* value) { return value->constant.has_value(); }

// Frees the weights that only an erased node needed.
void DropUnusedInputs(const Node& node) {
  for (Value* input : node.inputs) {
    if (input->constant && !input->used()) input->constant = Blob();
  }
}

void Simplify(Graph& graph, ThreadPool& pool) {
  RemoveDeadNodes(graph);
  FoldConstants(graph, pool);
  for (Value* value : graph.Values()) {
    if (value->constant && !value->used()) value->constant = Blob();
  }
}

}  // namespace

bool RegisterRule(Phase phase, std::string_view name, Rule rule) {
  Rules().emplace(std::pair(phase, name), rule);
  return true;
}

void RemoveDeadNodes(Graph& graph) {
  const std::vector<Node*> nodes = graph.Nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (((*node)->traits & kEffects) == 0 && std::ranges::none_of((*node)->outputs, &Value::used)) {
      graph.Erase(*node);
    }
  }
}

void FoldConstants(Graph& graph, ThreadPool& pool) {
  for (Node* node : graph.Nodes()) {
    if (node->schema == nullptr || (node->traits & (kEffects | kRandom | kNestedNets)) != 0 ||
        !node->parts.empty() || !std::ranges::all_of(node->inputs, IsConstant) ||
        !std::ranges::all_of(node->control_inputs, IsConstant)) {
      continue;
    }
    internal::LoneCall call(graph.header(), *node, pool);
    call.Run();
    // An object may have state, which workspaces must not come to share.
    bool tensors = true;
    for (size_t i = 0; i < node->outputs.size(); ++i) tensors &= call.output(i).own.is_tensor();
    if (!tensors) continue;
    for (size_t i = 0; i < node->outputs.size(); ++i) {
      node->outputs[i]->constant = std::move(call.output(i).own);
      node->outputs[i]->producer = nullptr;
    }
    graph.Erase(node);
    DropUnusedInputs(*node);
    node->op = {};
    node->spec.args.clear();
  }
}

void Rewrite(Graph& graph, ThreadPool& pool) {
  Simplify(graph, pool);
  for (const auto& [key, rule] : Rules()) {
    const uint64_t before = graph.revision();
    rule(graph);
    if (graph.revision() != before) Simplify(graph, pool);
  }
}

}  // namespace doppio
