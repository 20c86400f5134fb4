// Joins connected elementwise operators into one pass over memory.

#include <algorithm>
#include <memory>
#include <vector>

#include "core/registry/passes.h"
#include "doppio/traits.h"
#include "operators/elementwise/formula.h"

namespace doppio::elementwise {
namespace {

// No part broadcasts more than two inputs. Longer chains gain little more.
constexpr size_t kMaxParts = 16;
static_assert(2 * kMaxParts <= Program::kMaxBroadcasts);

struct FusedElementwise {
  struct Part {
    std::shared_ptr<internal::Box> op;
    Writer writer = nullptr;
    // For each of its inputs: one of the fused operator's, or for a kResult, the index of a part.
    std::vector<Term> sources;
  };
  struct State {
    Program program;
    std::vector<Term> sources;
  };
  std::vector<Part> parts;

  void Infer(InferContext& ctx) const {
    const auto count = static_cast<int>(parts.size());
    // A part that is smaller than the output would be computed over and over.
    for (int i = 0; i < count; ++i) {
      if (ctx.PartOutput(i).shape != ctx.OutputType(0).shape) return ctx.Decline();
    }
    auto& [program, sources] = ctx.State<State>();
    program.Clear();
    std::array<Term, kMaxParts> results;
    for (int i = 0; i < count; ++i) {
      sources = parts[i].sources;
      for (Term& source : sources) {
        if (source.kind == Term::Kind::kResult) source = results[source.index];
      }
      Formula formula(ctx, program, i, sources);
      results[i] = parts[i].writer(parts[i].op->get(), formula);
      if (i == count - 1) formula.Finish(results[i]);
    }
  }
  void Run(OpContext& ctx) const { ctx.State<State>().program.Run(ctx); }
};

DOPPIO_OPERATOR(FusedElementwise)
    .Doc("Runs several elementwise operators a tile at a time.")
    .Inputs("X", types::kAnything, "The parts' inputs.")
    .Output("Y", "The last part's output.")
    .Traits(kInternal);

Writer WriterOf(const Node* node) {
  const bool exists = node != nullptr && !node->erased && node->schema != nullptr;
  return exists ? FindWriter(*node->schema->type) : nullptr;
}

// `last`, and the elementwise operators whose results only it and they read. `reads` is by value
// id, and all zeros before and after.
std::vector<Node*> Gather(Node* last, std::vector<int>& reads) {
  std::vector<Node*> parts = {last};
  for (size_t i = 0; i < parts.size(); ++i) {
    // An input that is broadcast from an axis is almost always smaller, which would undo the
    // fusion.
    const auto broadcast = TraitOf<traits::Broadcast>(parts[i]);
    const size_t count = broadcast && broadcast->axis != nullptr ? 1 : parts[i]->inputs.size();
    for (const Value* input : std::span(parts[i]->inputs).first(count)) {
      if (++reads[input->id] == input->reads && !input->fetched() && parts.size() < kMaxParts &&
          WriterOf(input->producer) != nullptr) {
        parts.push_back(input->producer);
      }
    }
  }
  for (const Node* part : parts) {
    for (const Value* input : part->inputs) reads[input->id] = 0;
  }
  // Each part was found after all its readers.
  std::reverse(parts.begin(), parts.end());
  return parts;
}

void Fuse(Graph& graph, const std::vector<Node*>& nodes) {
  std::vector<FusedElementwise::Part> parts;
  std::vector<Value*> inputs;
  for (const Node* node : nodes) {
    std::vector<Term> sources;
    for (Value* input : node->inputs) {
      const auto producer = std::find(nodes.begin(), nodes.end(), input->producer);
      const bool outside = producer == nodes.end();
      sources.push_back(
          {.kind = outside ? Term::Kind::kInput : Term::Kind::kResult,
           .index = static_cast<int>(outside ? std::ssize(inputs) : producer - nodes.begin())});
      if (outside) inputs.push_back(input);
    }
    parts.push_back({std::make_shared<internal::Box>(node->schema->copy(node->op.get())),
                     WriterOf(node), std::move(sources)});
  }
  if (const Node* fused = graph.Fuse(nodes, "FusedElementwise", std::move(inputs))) {
    fused->As<FusedElementwise>()->parts = std::move(parts);
  }
}

void FuseElementwise(Graph& graph) {
  std::vector<int> reads(graph.Values().size());
  const std::vector<Node*> nodes = graph.Nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (WriterOf(*node) == nullptr) continue;
    const std::vector<Node*> parts = Gather(*node, reads);
    if (parts.size() > 1) Fuse(graph, parts);
  }
}

DOPPIO_PASS(FuseElementwise);

}  // namespace
}  // namespace doppio::elementwise
