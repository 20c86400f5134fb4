#include "core/graph/expansion.h"

#include <algorithm>

#include "core/graph/loader.h"

namespace doppio {
namespace {

std::vector<Expansion>& Expansions() {
  static std::vector<Expansion> expansions;
  return expansions;
}

}  // namespace

bool RegisterExpansion(Expansion expansion) {
  Expansions().push_back(expansion);
  return true;
}

void Respell(OpSpec& spec) {
  for (const Expansion& expansion : Expansions()) {
    if (expansion.respell != nullptr) expansion.respell(spec);
  }
}

void Expand(Graph& graph, std::vector<Problem>* problems) {
  for (Node* node : graph.Nodes()) {
    try {
      for (const Expansion& expansion : Expansions()) {
        if (expansion.expand == nullptr || node->schema == nullptr || node->erased) continue;
        expansion.expand(graph, *node);
      }
    } catch (const Error& error) {
      const std::string message = Text(graph.Describe(*node), ": ", error.what());
      if (problems == nullptr) FailAs(error.kind(), message);
      problems->push_back(
          {Problem::Kind::kError, node->origins[0].position, node->spec.line, message});
      node->schema = nullptr;
    }
  }
}

std::vector<Value*> Expander::Add(OpSpec spec, std::vector<Value*> inputs,
                                  const std::vector<std::string>& names) const {
  if (const Schema* const schema = FindSchema(spec.type)) {
    CheckPortCounts(*schema, inputs.size(), names.size());
  }
  std::vector<Value*> outputs;
  for (const std::string& name : names) outputs.push_back(graph_.AddValue(name));
  graph_.Insert(&node_, node_, std::move(spec), std::move(inputs), outputs);
  return outputs;
}

void Expander::Finish(const std::vector<Value*>& results) const {
  DOPPIO_CHECK(node_.outputs.size() <= results.size(), "it has ", node_.outputs.size(),
               " outputs but gives ", results.size());
  for (size_t i = 0; i < node_.outputs.size(); ++i) {
    Node* const part = results[i]->producer;
    const auto port = std::ranges::find(part->outputs, results[i]) - part->outputs.begin();
    graph_.SetOutput(part, static_cast<size_t>(port), node_.outputs[i]);
  }
  graph_.TakeOver(results[0]->producer, &node_);
}

}  // namespace doppio
