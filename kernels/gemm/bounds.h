#pragma once

#include <limits>

namespace doppio {

struct Node;
class Graph;

// The limits that a product puts on its results, as min(max(y, low), high). NaN stays NaN.
struct Bounds {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool operator==(const Bounds&) const = default;
};

// If `bounds`, which are `node`'s, limit nothing yet, and only a Relu, Clip, Clamp or HardTanh
// reads its float output, moves that operator's limits into them and has `node` take its place.
void AbsorbActivation(Graph& graph, Node* node, Bounds& bounds);

}  // namespace doppio
