// Dead code elimination and constant folding.

#include <algorithm>

#include "core/executor/lone_call.h"
#include "doppio/rewrite.h"

namespace doppio {
namespace {

constexpr uint32_t kEffects = kSideEffects | kOrdered | kUnlistedBlobs;

bool IsConstant(const Value* value) { return value->constant.has_value(); }

// Frees the weights that only an erased node needed.
void DropUnusedInputs(const Node& node) {
  for (Value* input : node.inputs) {
    if (input->constant && !input->used()) input->constant = Blob();
  }
}

// By node id: whether the node's results are weights or shapes of other nodes, or lead to such.
std::vector<bool> NeededAsConstants(const Graph& graph) {
  std::vector<bool> needed(graph.node_id_limit());
  const std::vector<Node*> nodes = graph.Nodes();
  for (auto reader = nodes.rbegin(); reader != nodes.rend(); ++reader) {
    const Node& node = **reader;
    for (size_t i = 0; node.schema != nullptr && i + node.unlisted_inputs < node.inputs.size();
         ++i) {
      const PortSchema& port = node.schema->InputPort(i);
      const Node* const producer = node.inputs[i]->producer;
      if (producer != nullptr && (needed[node.id] || port.packed || port.shape_reads)) {
        needed[producer->id] = true;
      }
    }
  }
  return needed;
}

// Whether the results take much more memory than the inputs, as those of Tile do.
bool Swells(const Node& node, internal::LoneCall& call) {
  constexpr size_t kSmallBytes = 16 << 10;
  call.Infer();
  size_t in = 0, out = 0;
  for (const Value* input : node.inputs) in += input->constant->tensor().bytes().size();
  for (size_t i = 0; i < node.outputs.size(); ++i) out += call.output(i).type.bytes();
  return out > 2 * in + kSmallBytes;
}

}  // namespace

void RemoveDeadNodes(Graph& graph) {
  const std::vector<Node*> nodes = graph.Nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (((*node)->traits & kEffects) == 0 && std::ranges::none_of((*node)->outputs, &Value::used)) {
      graph.Erase(*node);
    }
  }
}

void FoldConstants(Graph& graph, ThreadPool& pool, bool (*can_be_saved)(const Node&)) {
  std::vector<bool> needed;
  if (can_be_saved != nullptr) needed = NeededAsConstants(graph);
  for (Node* node : graph.Nodes()) {
    if (node->schema == nullptr || (node->traits & (kEffects | kRandom | kNestedNets)) != 0 ||
        !node->parts.empty() || !std::ranges::all_of(node->inputs, IsConstant) ||
        !std::ranges::all_of(node->control_inputs, IsConstant)) {
      continue;
    }
    internal::LoneCall call(graph.header(), *node, pool);
    if (can_be_saved != nullptr && !needed[node->id] && can_be_saved(*node) &&
        Swells(*node, call)) {
      continue;
    }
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

}  // namespace doppio
