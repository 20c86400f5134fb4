#pragma once

#include <span>

#include "doppio/graph.h"
#include "operators/conv/conv.h"

// What the rules on a Conv node share.

namespace doppio {

// The shape of the weights, if they are constant, not empty and of a possible rank; else null.
const Shape* ConstantConvWeights(const Node& node);

// Gives a node that has no residual this constant bias.
void SetConvBias(Graph& graph, Node* node, std::span<const float> bias);

}  // namespace doppio
