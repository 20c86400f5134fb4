#pragma once

#include <deque>

#include "doppio/graph.h"

namespace doppio {

struct Graph::Data {
  // Gives the node an id, and links it in before `place` or last.
  Node* Add(Node node, Node* place);
  void Link(Node* node, Node* place);
  void Unlink(Node* node);

  NetSpec header;
  std::deque<Node> nodes;
  std::deque<Value> values;
  Node* first = nullptr;
  Node* last = nullptr;
  uint64_t revision = 0;
};

// Counts the node as a reader of its inputs and control inputs (1), or stops doing so (-1).
void CountReads(const Node& node, int change);

}  // namespace doppio
