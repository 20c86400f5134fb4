#pragma once

#include <span>

#include "core/graph/loader.h"

namespace doppio {

// Connects loaded operators, which it consumes, by turning blob names into values.
Graph BuildGraph(NetSpec header, std::span<LoadedOp> ops, Graph::Options options);

// Puts the graph's nodes, all of which `order` lists, in that order.
void Reorder(Graph& graph, std::span<Node* const> order);

}  // namespace doppio
