#include "core/backend/partitioner.h"

#include <algorithm>

#include "doppio/rewrite.h"

namespace doppio {
namespace {

bool IsNamed(const OpSpec& op, const std::string& name) {
  return op.type == name || op.name == name || (!op.outputs.empty() && op.outputs[0] == name);
}

// What keeps an operator from every backend: only tensors cross the boundary, and a partition is a
// pure function of them.
const char* Obstacle(const Node& node) {
  if (node.schema == nullptr) return "it has errors";
  if ((node.traits & kNestedNets) != 0) return "it runs a net of its own";
  if ((node.traits & (kSideEffects | kOrdered | kUnlistedBlobs)) != 0) return "it has effects";
  if ((node.traits & kRandom) != 0) return "it draws random numbers";
  if (!node.control_inputs.empty()) return "it has control inputs";
  if (node.inputs.empty()) return "it reads no tensor";
  if (node.unlisted_inputs > 0 || node.outputs.size() != node.spec.outputs.size()) {
    return "it uses blobs that it does not list";
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& input = *node.inputs[i];
    if (node.schema->InputPort(i).types.Contains({}) || input.optional ||
        (input.constant && input.tensor() == nullptr)) {
      return "its inputs need not be tensors";
    }
  }
  return nullptr;
}

std::string WhyItStays(const Node& node, const OffloadOptions& options, const Backend& backend) {
  for (const std::string& name : options.keep_back) {
    if (IsNamed(node.spec, name) || node.type() == name) return "it is kept back";
  }
  const char* const obstacle = Obstacle(node);
  return obstacle != nullptr ? obstacle : backend.WhyNot(node);
}

// Stages run one after another: the even ones on Doppio, and the odd ones on the backend. Each node
// takes the earliest of its kind that its inputs allow, so no edge leads backwards, and there are
// only as many odd stages as one path through the graph forces.
std::vector<std::vector<Node*>> Stages(const Graph& graph,
                                       const std::vector<Partitioning::Place>& places) {
  std::vector<std::vector<Node*>> stages(1);
  std::vector<size_t> stage_of(graph.node_id_limit());
  size_t barrier = 0, last_ordered = 0;
  for (Node* node : graph.Nodes()) {
    const bool is_barrier = (node->traits & (kSideEffects | kUnlistedBlobs)) != 0;
    const bool is_ordered = (node->traits & kOrdered) != 0;
    size_t stage = is_barrier ? stages.size() - 1 : barrier;
    if (is_ordered) stage = std::max(stage, last_ordered);
    for (const auto* inputs : {&node->inputs, &node->control_inputs}) {
      for (const Value* input : *inputs) {
        if (input->producer != nullptr) stage = std::max(stage, stage_of[input->producer->id]);
      }
    }
    if ((stage % 2 == 1) != places[node->id].why_it_stays.empty()) ++stage;
    if (is_barrier) barrier = stage;
    if (is_ordered) last_ordered = stage;
    stages.resize(std::max(stages.size(), stage + 1));
    stages[stage_of[node->id] = stage].push_back(node);
  }
  return stages;
}

}  // namespace

void CheckOffloadOptions(const OffloadOptions& options, const NetSpec& net) {
  if (options.name.empty()) return;
  GetBackend(options.name);
  for (const std::string& name : options.keep_back) {
    const auto fits = [&](const OpSpec& op) { return IsNamed(op, name); };
    DOPPIO_CHECK(
        !name.empty() && (FindSchema(name) != nullptr || std::ranges::any_of(net.ops, fits)),
        "keep_back lists ", Quoted(name), ", which is no operator's type, name or first output",
        Suggestion(name, OperatorNames()));
  }
}

Partitioning Partition(Graph& graph, const OffloadOptions& options, ThreadPool& pool) {
  const Backend& backend = GetBackend(options.name);
  RemoveDeadNodes(graph);
  FoldConstants(graph, pool);
  Partitioning result;
  result.places.resize(graph.node_id_limit(), {-1, "it is unused, or computed at load"});
  for (const Node* node : graph.Nodes()) {
    result.places[node->id].why_it_stays = WhyItStays(*node, options, backend);
  }
  std::vector<std::vector<Node*>> stages = Stages(graph, result.places);
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    std::vector<Node*>& nodes = stages[stage];
    result.order.insert(result.order.end(), nodes.begin(), nodes.end());
    if (stage % 2 == 0) continue;
    Partitioning::Place place{static_cast<int>(result.partitions.size()), ""};
    if (std::ssize(nodes) < options.min_subgraph) {
      place = {-1, Text("its subgraph would have only ", nodes.size(), " of the ",
                        options.min_subgraph, " operators asked for")};
    }
    for (const Node* node : nodes) result.places[node->id] = place;
    if (place.partition >= 0) result.partitions.push_back(std::move(nodes));
  }
  return result;
}

}  // namespace doppio
