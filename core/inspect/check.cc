#include <algorithm>
#include <set>

#include "core/inspect/typed_graph.h"
#include "doppio/rewrite.h"

namespace doppio {
namespace {

int64_t BytesOf(const Value& value) {
  return value.type ? static_cast<int64_t>(value.type->bytes()) : 0;
}

int64_t PeakActivationBytes(const Graph& graph) {
  std::vector<int> unread;
  int64_t live = 0;
  for (const Value* value : graph.Values()) {
    unread.push_back(value->reads);
    if (value->entry()) live += BytesOf(*value);
  }
  int64_t peak = live;
  for (const Node* node : graph.Nodes()) {
    for (const Value* output : node->outputs) live += BytesOf(*output);
    peak = std::max(peak, live);
    for (const Value* input : node->inputs) {
      if (--unread[input->id] == 0 && input->producer != nullptr && !input->fetched()) {
        live -= BytesOf(*input);
      }
    }
    for (const Value* output : node->outputs) live -= output->used() ? 0 : BytesOf(*output);
  }
  return peak;
}

// An undeclared input whose name is nearly that of a blob that nothing reads is probably a slip.
void FindMisspeltInputs(const Graph& graph, const std::vector<std::string>& unread,
                        std::vector<Problem>& problems) {
  const std::vector<std::string>& declared = graph.header().external_inputs;
  const std::set<std::string_view> external(declared.begin(), declared.end());
  constexpr size_t kMostTried = 100;  // Each try goes through all the unread names.
  std::set<const Value*> tried;
  for (const Node* node : graph.Nodes()) {
    for (const Value* input : node->inputs) {
      if (!input->entry() || input->optional || input->type || external.contains(input->name) ||
          tried.size() == kMostTried || !tried.insert(input).second) {
        continue;
      }
      const std::string suggestion = Suggestion(input->name, unread);
      if (suggestion.empty()) continue;
      problems.push_back({Problem::Kind::kNote, node->origins[0].position, node->spec.line,
                          Text(graph.Describe(*node), ": nothing writes or declares its input ",
                               Quoted(input->name), suggestion)});
    }
  }
}

// Returns false if folding failed.
bool FoldAndInfer(Graph& graph, std::vector<Problem>& problems) {
  std::string failure;
  try {
    FoldConstants(graph, *ThreadPool::Default());
  } catch (const Error& error) {
    failure = error.what();
  }
  InferTypes(graph, &problems);
  if (failure.empty()) return true;
  if (std::ranges::count(problems, failure, &Problem::message) > 0) return false;
  Problem problem{.message = failure};
  for (const Node* node : graph.Nodes()) {
    if (!failure.starts_with(graph.Describe(*node))) continue;
    problem.position = node->origins[0].position;
    problem.line = node->spec.line;
  }
  problems.push_back(std::move(problem));
  return false;
}

}  // namespace

bool NetReport::ok() const {
  return std::ranges::all_of(
      problems, [](const Problem& problem) { return problem.kind == Problem::Kind::kNote; });
}

NetReport CheckNet(Model model, const InspectOptions& options) {
  NetReport report;
  std::set<std::string> unread;
  for (const auto& [name, blob] : model.weights) unread.insert(name);
  for (const auto& [name, type] : options.input_types) unread.insert(name);
  for (const OpSpec& op : model.net.ops) unread.insert(op.outputs.begin(), op.outputs.end());
  for (const OpSpec& op : model.net.ops) {
    for (const std::string& name : op.inputs) unread.erase(name);
  }

  Graph graph = GraphToInspect(std::move(model), options, report.problems);
  FindMisspeltInputs(graph, {unread.begin(), unread.end()}, report.problems);
  for (Value* value : graph.Values()) {
    if (value->constant) {
      value->type = value->constant->tensor().type();
      report.weights.push_back({value->name, value->type});
      report.weight_bytes += BytesOf(*value);
    } else if (value->entry() && !value->optional) {
      report.inputs.push_back({value->name, value->type});
    }
  }
  const std::vector<Node*> nodes = graph.Nodes();
  const bool folded = FoldAndInfer(graph, report.problems);

  std::set<std::string> unsupported;
  for (const Node* node : nodes) {
    if (FindSchema(node->type()) == nullptr) unsupported.insert(node->type());
    report.operators.push_back({node->origins[0], {}});
    NetReport::OperatorInfo& info = report.operators.back();
    report.multiply_adds += info.multiply_adds = node->flops / 2;
    for (const Value* output : node->outputs) {
      info.outputs.push_back({output->name, output->type});
      report.complete &= output->type.has_value();
    }
  }
  for (const Value* value : graph.Values()) {
    for (const std::string& name : value->fetched_as) report.outputs.push_back({name, value->type});
  }
  report.unsupported.assign(unsupported.begin(), unsupported.end());
  report.peak_activation_bytes = PeakActivationBytes(graph);
  if (!options.backend.name.empty() && folded) {
    const Partitioning partitioning = Partition(graph, options.backend, *ThreadPool::Default());
    for (size_t i = 0; i < nodes.size(); ++i) {
      const Partitioning::Place& place = partitioning.places[nodes[i]->id];
      report.operators[i].partition = place.partition;
      report.operators[i].why_it_stays = place.why_it_stays;
    }
  }
  std::ranges::stable_sort(report.problems, {}, &Problem::position);
  return report;
}

}  // namespace doppio
