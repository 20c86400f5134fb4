#include "core/inspect/debugging.h"

#include <algorithm>
#include <memory>
#include <set>
#include <string_view>
#include <utility>

#include "core/cpu/float_mode.h"
#include "core/executor/compile.h"
#include "core/executor/run_state.h"
#include "core/graph/builder.h"
#include "core/inspect/values.h"
#include "doppio/operator.h"
#include "doppio/rewrite.h"
#include "doppio/run_options.h"

namespace doppio {
namespace {

constexpr std::string_view kFinding = " values, the first at ";  // From DescribeNonFinite.

// Follows an operator, under that operator's name in messages, and reads all its blobs.
struct StopIfNotFinite {
  int64_t outputs = 0;
  bool allow_infinity = false;

  void Run(OpContext& ctx) const {
    for (int i = 0; i < outputs; ++i) {
      const std::string found = DescribeNonFinite(ctx.Input(i), allow_infinity);
      if (found.empty()) continue;
      std::string ranges;
      for (auto j = static_cast<int>(outputs); j < ctx.input_count(); ++j) {
        const std::string range = ctx.InputBlob(j).is_tensor() ? DescribeRange(ctx.Input(j)) : "";
        if (!range.empty()) ranges += Text("\n  its input ", Quoted(ctx.InputName(j)), ": ", range);
      }
      Fail("its output ", Quoted(ctx.InputName(i)), " has ", found, ranges);
    }
  }
};

DOPPIO_OPERATOR(StopIfNotFinite)
    .Doc("Fails if another operator has made a NaN or an infinity.")
    .Arg("outputs", &StopIfNotFinite::outputs, "How many outputs that operator has.")
    .Arg("allow_infinity", &StopIfNotFinite::allow_infinity, "Whether only NaN is an error.")
    .Inputs("blobs", types::kAnything, "Its outputs, and then its inputs.")
    .Traits(kSideEffects | kInternal);

void AddFiniteChecks(Graph& graph, bool allow_infinity) {
  for (Node* node : graph.Nodes()) {
    if (node->outputs.empty()) continue;
    std::vector<Value*> blobs = node->outputs;
    // Unlisted inputs may be missing.
    blobs.insert(blobs.end(), node->inputs.begin(),
                 node->inputs.end() - static_cast<ptrdiff_t>(node->unlisted_inputs));
    OpSpec check{.type = "StopIfNotFinite"};
    check.SetArg(Argument::Int("outputs", std::ssize(node->outputs)));
    check.SetArg(Argument::Int("allow_infinity", allow_infinity ? 1 : 0));
    graph.Insert(node->next, *node, std::move(check), std::move(blobs), {});
  }
}

}  // namespace

std::map<std::string, int> LastWriters(const NetSpec& net) {
  std::map<std::string, int> writers;
  int position = 0;
  for (const OpSpec& op : net.ops) {
    for (const std::string& name : op.outputs) writers[name] = position;
    ++position;
  }
  return writers;
}

std::vector<std::string> ComputableBlobs(const Model& model, const PredictorOptions& options) {
  const cpu::FloatMode float_mode;
  const std::vector<std::string> outputs =
      options.outputs.empty() ? DefaultOutputs(model.net) : options.outputs;
  NetSpec net = model.net;
  net.external_inputs.insert(net.external_inputs.end(), options.inputs.begin(),
                             options.inputs.end());
  Graph graph(std::move(net), {outputs, model.weights});
  if (!options.outputs.empty()) RemoveDeadNodes(graph);

  const std::set<std::string> fed(options.inputs.begin(), options.inputs.end());
  std::vector<bool> can_run(graph.node_id_limit());
  bool loads_blobs = false;  // After such an operator, any blob may be in the workspace.
  const auto is_there = [&](const Value* value) {
    if (value->producer != nullptr) return static_cast<bool>(can_run[value->producer->id]);
    return value->constant || value->optional || loads_blobs || fed.contains(value->name);
  };
  const std::map<std::string, int> writers = LastWriters(model.net);
  std::set<std::string> names(outputs.begin(), outputs.end());
  for (const Node* node : graph.Nodes()) {
    loads_blobs |= (node->traits & kUnlistedBlobs) != 0;
    if (!std::ranges::all_of(node->inputs, is_there)) continue;
    can_run[node->id] = true;
    for (const Value* output : node->outputs) {
      const auto last = writers.find(output->name);
      if (last != writers.end() && last->second == node->origins[0].position) {
        names.insert(output->name);
      }
    }
  }
  return {names.begin(), names.end()};
}

void RunCheckingFinite(Model model, const std::vector<std::string>& outputs, bool allow_infinity,
                       Workspace& workspace) {
  const cpu::FloatMode float_mode;
  const std::shared_ptr<ThreadPool> pool =
      workspace.options().pool ? workspace.options().pool : ThreadPool::Default();
  for (Graph& graph : BuildGraphs(std::move(model.net), {outputs, std::move(model.weights)})) {
    RemoveDeadNodes(graph);
    AddFiniteChecks(graph, allow_infinity);
    const internal::Plan plan = internal::Compile(std::move(graph), {*pool, false});
    try {
      internal::RunState(plan).Run(workspace, RunOptions());
    } catch (const Error& error) {
      // The framework ends an error with the step's inputs. A check's are not the operator's.
      const std::string_view message = error.what();
      if (message.find(kFinding) == std::string_view::npos) throw;
      Fail(message.substr(0, message.rfind("\n  inputs: ")));
    }
  }
}

}  // namespace doppio
