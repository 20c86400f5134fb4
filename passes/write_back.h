#pragma once

#include "doppio/graph.h"
#include "doppio/predictor.h"

namespace doppio {

// Writes a graph as a net and the weights that it reads. Each node must be what its `spec` says, so
// this is for graphs that have not been through Rewrite. Values keep their names where that is
// safe. Control inputs are left out: results are those of the list's order.
Model WriteBack(const Graph& graph);

}  // namespace doppio
