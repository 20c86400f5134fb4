#pragma once

#include <cstdint>
#include <string_view>

#include "doppio/detail/plugin_version.h"
#include "doppio/graph.h"

namespace doppio {

// When a plug-in's rule runs: after Doppio's own passes of that phase, and among other rules by
// name. After each one that changed the graph, operators on constants are folded and unused ones
// dropped. Most operators need no rule, only the traits of traits.h.
enum class Phase : uint8_t {
  kFold,    // Fold operators into their neighbours' weights.
  kAbsorb,  // Give activations and sums to their producers.
  kLayout,  // Choose memory layouts.
  kFuse,    // Join what is left.
};

// A rule must keep results for every input that the net accepts, since it knows only the constants'
// types, and must take time linear in the graph's size.
using Rule = void (*)(Graph& graph);
DOPPIO_API bool RegisterRule(Phase phase, std::string_view name, Rule rule);

// Drops the operators whose results are not needed and that have no effects.
DOPPIO_API void RemoveDeadNodes(Graph& graph);
// Replaces the pure operators that read only constants with their results. For a graph that will
// be written to a file, `can_be_saved` says which operators the format has. Those stay if their
// results are much larger than their inputs, unless the results are weights or shapes.
DOPPIO_API void FoldConstants(Graph& graph, ThreadPool& pool,
                              bool (*can_be_saved)(const Node&) = nullptr);
// Runs the whole pipeline of passes and rules.
DOPPIO_API void Rewrite(Graph& graph, ThreadPool& pool);

}  // namespace doppio

// Registers the function `void Name(Graph&)` as a rule.
#define DOPPIO_REWRITE(phase, Name) \
  [[maybe_unused]] const bool kRuleOf##Name = ::doppio::RegisterRule(phase, #Name, Name)
