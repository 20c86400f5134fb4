#include <algorithm>

#include "core/executor/lone_call.h"
#include "core/graph/loader.h"
#include "doppio/thread_pool.h"

namespace doppio {
namespace {

bool CanInfer(const Node& node) {
  if (node.schema == nullptr) return false;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& input = *node.inputs[i];
    const bool listed = i < node.inputs.size() - node.unlisted_inputs;
    if (!input.constant && (listed ? !input.type || node.schema->InputPort(i).shape_reads
                                   : !input.type && !input.optional)) {
      return false;
    }
  }
  return true;
}

void InferNode(const Graph& graph, Node& node, ThreadPool& pool, std::vector<Problem>* problems) {
  node.flops = 0;
  for (Node* part : node.parts) {
    InferNode(graph, *part, pool, problems);
    node.flops += part->flops;
  }
  if (!node.parts.empty()) return;
  for (Value* output : node.outputs) output->type.reset();
  if (!CanInfer(node)) return;
  internal::LoneCall call(graph.header(), node, pool);
  try {
    call.Infer();
  } catch (const Error& error) {
    const int position = node.origins.empty() ? -1 : node.origins[0].position;
    return Report(problems, {Problem::Kind::kError, position, node.spec.line, error.what()});
  }
  if (node.schema->infer == nullptr) return;
  node.flops = call.flops();
  for (size_t i = 0; i < node.outputs.size(); ++i) node.outputs[i]->type = call.output(i).type;
}

}  // namespace

void InferTypes(Graph& graph, std::vector<Problem>* problems) {
  for (Value* value : graph.Values()) {
    if (value->constant) value->type = value->constant->tensor().type();
  }
  ThreadPool no_workers(1);
  for (Node* node : graph.Nodes()) InferNode(graph, *node, no_workers, problems);
}

}  // namespace doppio
