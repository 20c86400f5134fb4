#include "core/graph/builder.h"

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "core/graph/graph_data.h"

namespace doppio {

class GraphBuilder {
 public:
  GraphBuilder(NetSpec header, Graph::Options options)
      : graph_(std::move(header)), options_(std::move(options)) {}

  Graph Build(std::span<LoadedOp> ops) {
    names_.reserve(2 * ops.size());
    for (LoadedOp& op : ops) Connect(op);
    for (const auto& [node, name] : early_control_inputs_) CheckControlInput(*node, *name);
    if (options_.fetch) {
      for (const std::string& name : *options_.fetch) Fetch(name);
    } else {
      for (const std::string& name : graph_.header().external_outputs) Fetch(name);
      for (Binding* binding : written_) Fetch(*binding);
    }
    return std::move(graph_);
  }

  static void Reorder(Graph& graph, std::span<Node* const> order) {
    for (Node* node : order) {
      graph.data_->Unlink(node);
      graph.data_->Link(node, nullptr);
    }
  }

 private:
  // What a name stands for at the current point of the net.
  struct Binding {
    const std::string* name = nullptr;
    Value* value = nullptr;
    bool written = false, fetched = false;
    std::shared_ptr<std::vector<Binding*>> aliases{};  // The names that are one blob with this one.
  };

  // Keys refer to the names of values, which never move.
  Binding& Bind(Value* value) {
    Binding& binding = names_[value->name];
    binding.name = &value->name;
    binding.value = value;
    return binding;
  }

  Binding& Read(const std::string& name, bool optional = false) {
    if (const auto found = names_.find(name); found != names_.end()) {
      found->second.value->optional &= optional;
      return found->second;
    }
    if (auto constant = options_.constants.extract(name)) {
      return Bind(graph_.AddConstant(name, std::move(constant.mapped())));
    }
    Value* const value = graph_.AddValue(name);
    value->optional = optional;
    return Bind(value);
  }

  void Write(Node* node, const std::string& name) {
    Value* const value = graph_.AddValue(name);
    value->producer = node;
    node->outputs.push_back(value);
    Binding& binding = Bind(value);
    if (!std::exchange(binding.written, true)) written_.push_back(&binding);
    if (!binding.aliases) return;
    const bool in_place = (node->traits & kView) == 0 &&
                          std::ranges::find(node->spec.inputs, name) != node->spec.inputs.end();
    if (!in_place) {
      std::erase(*std::exchange(binding.aliases, nullptr), &binding);
      return;
    }
    for (Binding* alias : *binding.aliases) {
      alias->value = value;
      if (!std::exchange(alias->written, true)) written_.push_back(alias);
    }
  }

  void Connect(LoadedOp& op) {
    Node* const node = graph_.data_->Add(std::move(op.node), nullptr);
    const OpSpec& spec = node->spec;
    has_unlisted_blobs_ |= (node->traits & kUnlistedBlobs) != 0;
    node->inputs.reserve(spec.inputs.size() + op.reads.size());
    for (const std::string& name : spec.inputs) {
      // An operator says that its first input may be missing by also reading it as optional.
      const bool optional =
          node->inputs.empty() && std::ranges::any_of(op.reads, [&](const Setup::Unlisted& read) {
            return read.optional && read.name == name;
          });
      node->inputs.push_back(Read(name, optional).value);
    }
    for (const auto& [name, optional] : op.reads) {
      node->inputs.push_back(Read(name, optional).value);
    }
    node->unlisted_inputs = op.reads.size();
    for (const std::string& name : spec.control_inputs) {
      const auto found = names_.find(name);
      if (found == names_.end()) {
        early_control_inputs_.emplace_back(node, &name);
      } else if (found->second.written) {
        node->control_inputs.push_back(found->second.value);
      }
    }
    CountReads(*node, 1);
    for (const std::string& name : spec.outputs) Write(node, name);
    for (const std::string& name : op.writes) Write(node, name);

    if ((node->traits & kAlias) != 0 && spec.inputs[0] != spec.outputs[0]) {
      Binding& source = Read(spec.inputs[0]);
      Binding& alias = Read(spec.outputs[0]);
      if (!source.aliases) source.aliases = std::make_shared<std::vector<Binding*>>(1, &source);
      alias.aliases = source.aliases;
      alias.aliases->push_back(&alias);
    }
  }

  bool Knows(const std::string& name) const {
    const std::vector<std::string>& external = graph_.header().external_inputs;
    return names_.contains(name) || options_.constants.contains(name) || has_unlisted_blobs_ ||
           std::ranges::find(external, name) != external.end();
  }

  std::string SuggestBlob(const std::string& name) const {
    std::vector<std::string> names;
    for (const Value& value : graph_.data_->values) names.push_back(value.name);
    return Suggestion(name, names);
  }

  void CheckControlInput(const Node& node, const std::string& name) const {
    if (Knows(name)) return;
    Report(options_.problems, {Problem::Kind::kError, node.origins[0].position, node.spec.line,
                               Text(graph_.Describe(node), ": its control_input ", Quoted(name),
                                    " is no blob of this net", SuggestBlob(name))});
  }

  void Fetch(const std::string& name) {
    if (Knows(name)) return Fetch(Read(name));
    Report(options_.problems,
           {.message = Text(Location(graph_.header(), 0), "the output ", Quoted(name),
                            " is never produced", SuggestBlob(name))});
  }

  static void Fetch(Binding& binding) {
    if (!std::exchange(binding.fetched, true)) binding.value->fetched_as.push_back(*binding.name);
  }

  Graph graph_;
  Graph::Options options_;
  std::unordered_map<std::string_view, Binding> names_;
  std::vector<Binding*> written_;
  std::vector<std::pair<const Node*, const std::string*>> early_control_inputs_;
  bool has_unlisted_blobs_ = false;
};

Graph BuildGraph(NetSpec header, std::span<LoadedOp> ops, Graph::Options options) {
  return GraphBuilder(std::move(header), std::move(options)).Build(ops);
}

void Reorder(Graph& graph, std::span<Node* const> order) { GraphBuilder::Reorder(graph, order); }

Graph::Graph(NetSpec spec, Options options) {
  std::vector<LoadedOp> ops = LoadOperators(spec, options.problems);
  *this = BuildGraph(std::move(spec), ops, std::move(options));
}

namespace {

// What an operator's nested nets read, and the results that they leave, without its listing them.
// An operator that does not load has neither: its problems are reported when the graph is built.
LoadedOp UnlistedUses(const OpSpec& op) {
  NetSpec alone{.ops = {op}};
  std::vector<Problem> problems;
  LoadedOp loaded = std::move(LoadOperators(alone, &problems)[0]);
  if (loaded.writes.empty()) return loaded;
  std::unordered_set<std::string> results;
  for (const Argument& arg : op.args) {
    if (!arg.net) continue;
    for (std::string& name : DefaultOutputs(*arg.net)) results.insert(std::move(name));
  }
  std::erase_if(loaded.writes, [&](const std::string& name) { return !results.contains(name); });
  return loaded;
}

}  // namespace

std::vector<std::string> DefaultOutputs(const NetSpec& spec) {
  std::vector<std::string> outputs;
  std::unordered_set<std::string_view> seen;
  if (!spec.external_outputs.empty()) {
    for (const std::string& name : spec.external_outputs) {
      if (seen.insert(name).second) outputs.push_back(name);
    }
    return outputs;
  }
  // Going backwards, a name that is first met as an output holds a final value that nothing reads.
  const auto meet_outputs = [&](const std::vector<std::string>& names) {
    for (auto name = names.rbegin(); name != names.rend(); ++name) {
      if (seen.insert(*name).second) outputs.push_back(*name);
    }
  };
  std::deque<LoadedOp> nesting;  // Owns names in `seen`.
  for (auto op = spec.ops.rbegin(); op != spec.ops.rend(); ++op) {
    if (std::ranges::any_of(op->args, [](const Argument& arg) { return arg.net != nullptr; })) {
      const LoadedOp& unlisted = nesting.emplace_back(UnlistedUses(*op));
      meet_outputs(unlisted.writes);
      meet_outputs(op->outputs);
      for (const Setup::Unlisted& read : unlisted.reads) seen.insert(read.name);
    } else {
      meet_outputs(op->outputs);
    }
    seen.insert(op->inputs.begin(), op->inputs.end());
  }
  std::ranges::reverse(outputs);
  return outputs;
}

}  // namespace doppio
