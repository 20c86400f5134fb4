#pragma once

#include <unordered_map>

#include "doppio/graph.h"

namespace doppio {

// The NHWC twins of a graph's NCHW values of rank 4. An operator that moves to NHWC reads and
// writes twins, and a transposition after it still gives the original value. Those that nothing
// needs in the end are dropped as dead, which leaves transpositions at the edges only.
class Twins {
 public:
  explicit Twins(Graph& graph) : graph_(graph) {}

  bool Has(const Value* value) const { return twins_.contains(value); }
  // Transposes the value before `reader` unless it has a twin. The net must demand rank 4 of it.
  Value* Of(Value* value, Node* reader);

  // Has `node` write a twin in the place of that output.
  void MoveOutput(Node* node, size_t i);

 private:
  Value* AddTwin(const Value& value);

  Graph& graph_;
  std::unordered_map<const Value*, Value*> twins_;
};

}  // namespace doppio
