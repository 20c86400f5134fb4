#pragma once

#include <string>
#include <utility>
#include <vector>

#include "doppio/graph.h"

// Some of Caffe2's operators are other operators under another name, or a few of them in a row.
// They are replaced while the graph is built, so that checks, passes and exporters never see them.

namespace doppio {

// A family's hooks, either of which may be null. Both are called for every operator, and may throw.
struct Expansion {
  // Before the operator is loaded: may change its type and arguments, also to an internal type.
  void (*respell)(OpSpec& spec) = nullptr;
  // Once all operators are connected: may insert nodes, and replace this one.
  void (*expand)(Graph& graph, Node& node) = nullptr;
};

// Call it during static initialisation.
bool RegisterExpansion(Expansion expansion);

void Respell(OpSpec& spec);
// Reports what goes wrong as the loader does.
void Expand(Graph& graph, std::vector<Problem>* problems);

// Inserts the parts of an expansion before the node that they stand for.
class Expander {
 public:
  Expander(Graph& graph, Node& node) : graph_(graph), node_(node) {}

  // Returns the part's outputs, which get the given names for use in messages.
  std::vector<Value*> Add(OpSpec spec, std::vector<Value*> inputs,
                          const std::vector<std::string>& names) const;
  // For a part with one output, which is named as its first input.
  Value* Add(OpSpec spec, const std::vector<Value*>& inputs) const {
    return Add(std::move(spec), inputs, {inputs.at(0)->name})[0];
  }
  // Erases the node. Its outputs become those of the parts that made `results`, which nothing may
  // read yet. There must be at least as many results.
  void Finish(const std::vector<Value*>& results) const;

 private:
  Graph& graph_;
  Node& node_;
};

}  // namespace doppio
