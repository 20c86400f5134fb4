#pragma once

#include <cstdint>
#include <optional>

#include "doppio/graph.h"

namespace doppio {

// Replaces each RecurrentNetwork whose step is one plain LSTM or GRU cell with constant weights,
// together with the FC that projects its input, by the operator LSTM or GRU.
void FuseRecurrentCells(Graph& graph);

// Moves out of each RecurrentNetwork what is the same in every step, and what depends only on the
// step's row of an input, such as an FC, which then runs once on the whole sequence.
void HoistOutOfRecurrentNetworks(Graph& graph);

// An integer argument of the node as it was loaded. Nothing if it is given in another form.
inline std::optional<int64_t> IntArgument(const Node& node, const char* name, int64_t absent) {
  const Argument* const arg = node.spec.FindArg(name);
  if (arg == nullptr) return absent;
  return arg->kind == Argument::Kind::kInt ? std::optional(arg->i) : std::nullopt;
}

// Whether the node is a float FC that no pass has changed.
inline bool IsPlainFC(const Node& node) {
  return node.type() == "FC" && node.origins.size() == 1 && node.control_inputs.empty() &&
         !node.spec.engine.starts_with("DNNLOWP");
}

}  // namespace doppio
