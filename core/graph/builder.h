#pragma once

#include <span>
#include <vector>

#include "core/graph/loader.h"

namespace doppio {

// The net's graph. An operator with kUnlistedBlobs cuts it into pieces: it has a graph to itself,
// between those of the operators before and after it, and each leaves all that it writes in the
// workspace.
std::vector<Graph> BuildGraphs(NetSpec spec, Graph::Options options);

// Puts the graph's nodes, all of which `order` lists, in that order.
void Reorder(Graph& graph, std::span<Node* const> order);

}  // namespace doppio
