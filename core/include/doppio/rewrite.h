#pragma once

#include <cstdint>
#include <string_view>

#include "doppio/graph.h"

namespace doppio {

// Rules run once each, by phase and then by name. After each one that changed the graph, operators
// on constants are folded and unused ones dropped.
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
// Replaces the pure operators that read only constants with their results.
DOPPIO_API void FoldConstants(Graph& graph, ThreadPool& pool);
// All of the above.
DOPPIO_API void Rewrite(Graph& graph, ThreadPool& pool);

}  // namespace doppio

// Registers the function `void Name(Graph&)` as a rule.
#define DOPPIO_REWRITE(phase, Name) \
  [[maybe_unused]] const bool kRuleOf##Name = ::doppio::RegisterRule(phase, #Name, Name)
