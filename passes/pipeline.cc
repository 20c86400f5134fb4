// The order in which passes rewrite a graph.

#include <algorithm>
#include <string_view>
#include <variant>

#include "core/registry/passes.h"

namespace doppio {
namespace {

// A name is a pass registered with DOPPIO_PASS, and is skipped in a build without its family. At a
// Phase, the rules that plug-ins have registered for it run.
using Stage = std::variant<std::string_view, Phase>;

constexpr Stage kPipeline[] = {
    "CompileSubgraphs",  // Hands each Onnxifi operator's subgraph and weights to its backend.

    "FuseRecurrentCells",
    "HoistOutOfRecurrentNetworks",  // What it moves out gains from all the passes below.

    // What exporters take apart is put together before anything claims its parts.
    "RecogniseActivations",
    "RecogniseFullyConnected",
    "FuseRowNorms",
    "FuseAttention",

    "FoldAffineIntoWeights",  // Batch normalization, and constant Mul and Add, after a Conv.
    "FoldZeroPadIntoConv",
    Phase::kFold,

    "AbsorbSumIntoConv",  // Residual connections.
    Phase::kAbsorb,

    "KeepChannelsLast",
    Phase::kLayout,
    "AbsorbClamps",  // After the layout pass, which joins normalizations that can take one too.

    "MeasureConvWeights",
    "PoolBeforePointwiseConv",
    "AbsorbTranspositionsIntoConv",
    "AbsorbNormalizationIntoConv",
    "DissolveConcats",
    "ChainConvolutions",
    "PackBatchMatMulWeights",
    "FuseElementwise",
    "FuseQuantizedPipelines",
    Phase::kFuse,
};

void Simplify(Graph& graph, ThreadPool& pool) {
  RemoveDeadNodes(graph);
  FoldConstants(graph, pool);
  for (Value* value : graph.Values()) {
    if (value->constant && !value->used()) value->constant = Blob();
  }
}

}  // namespace

void Rewrite(Graph& graph, ThreadPool& pool) {
  const auto& [passes, rules] = internal::ThePasses();
  for (const auto& [name, pass] : passes) {
    DOPPIO_CHECK(std::ranges::count(kPipeline, Stage(name)) > 0, "the pass ", name,
                 " is missing from passes/pipeline.cc");
  }
  const auto run = [&](Rule pass) {
    const uint64_t before = graph.revision();
    pass(graph);
    if (graph.revision() != before) Simplify(graph, pool);
  };
  Simplify(graph, pool);
  for (const Stage& stage : kPipeline) {
    if (const auto* name = std::get_if<std::string_view>(&stage)) {
      if (passes.contains(*name)) run(passes.at(*name));
    } else if (const auto found = rules.find(std::get<Phase>(stage)); found != rules.end()) {
      for (const auto& [rule_name, rule] : found->second) run(rule);
    }
  }
}

}  // namespace doppio
