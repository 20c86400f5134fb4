#include <algorithm>
#include <unordered_map>

#include "core/executor/lone_call.h"
#include "core/graph/loader.h"
#include "doppio/thread_pool.h"

namespace doppio {
namespace {

// Values that follow from shapes are computed too if they are small, since shapes may need them.
constexpr int64_t kMostComputed = 4096;

class TypeInference {
 public:
  TypeInference(const Graph& graph, std::vector<Problem>* problems)
      : graph_(graph), problems_(problems) {}

  void Infer(Node& node) {
    node.flops = 0;
    for (Node* part : node.parts) {
      Infer(*part);
      node.flops += part->flops;
    }
    if (!node.parts.empty()) return;
    for (Value* output : node.outputs) output->type.reset();
    if (!CanInfer(node)) return;
    try {
      Call(node);
    } catch (const Error& error) {
      const int position = node.origins.empty() ? -1 : node.origins[0].position;
      Report(problems_, {Problem::Kind::kError, position, node.spec.line, error.what()});
    }
  }

 private:
  bool HasValue(const Value* value) const { return value->constant || computed_.contains(value); }

  bool CanInfer(const Node& node) const {
    if (node.schema == nullptr) return false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value* const input = node.inputs[i];
      const bool listed = i < node.inputs.size() - node.unlisted_inputs;
      if (!HasValue(input) &&
          (InferReadsValues(node, i) || (!input->type && (listed || !input->optional)))) {
        return false;
      }
    }
    return true;
  }

  void Call(Node& node) {
    internal::LoneCall call(graph_.header(), node, no_workers_);
    bool computable = (node.traits & kImpureTraits) == 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto found = computed_.find(node.inputs[i]);
      if (found != computed_.end()) call.input(i).own = found->second;
      computable &= HasValue(node.inputs[i]) || ReadsTypeOnly(node, i);
    }
    call.Infer();
    if (node.schema->infer == nullptr) return;
    node.flops = call.flops();
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      node.outputs[i]->type = call.output(i).type;
      computable &= call.output(i).type.size() <= kMostComputed;
    }
    if (!computable) return;
    call.Run();
    for (size_t i = 0; i < node.outputs.size(); ++i)
      computed_[node.outputs[i]] = call.output(i).own;
  }

  const Graph& graph_;
  std::vector<Problem>* problems_;
  ThreadPool no_workers_{1};
  std::unordered_map<const Value*, Blob> computed_;
};

}  // namespace

void InferTypes(Graph& graph, std::vector<Problem>* problems) {
  for (Value* value : graph.Values()) {
    if (value->constant) value->type = value->constant->tensor().type();
  }
  TypeInference inference(graph, problems);
  for (Node* node : graph.Nodes()) inference.Infer(*node);
}

}  // namespace doppio
