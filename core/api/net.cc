#include "doppio/net.h"

#ifndef DOPPIO_WITHOUT_GLOG  // The Python package defines it.
#include <glog/logging.h>
#endif

#include <algorithm>
#include <unordered_set>

#include "core/api/program.h"
#include "core/backend/partitioner.h"
#include "core/base/error_kind.h"
#include "core/cpu/float_mode.h"
#include "core/executor/compile.h"
#include "core/executor/peers.h"
#include "core/executor/run_state.h"
#include "core/executor/workspace_data.h"
#include "core/graph/builder.h"
#include "doppio/run_options.h"

namespace doppio {
namespace {

using internal::Plan;
using internal::Program;

void AddPlan(Program& program, Graph graph, const Net::Options& options) {
  ThreadPool& pool = options.pool ? *options.pool : *ThreadPool::Default();
  for (const Value* value : graph.Values()) {
    if (value->constant) program.constants.push_back(value->name);
  }
  const bool offloads = !options.backend.name.empty();
  if (offloads) program.partitions += Offload(graph, options.backend, pool, program.partitions);
  const Plan& plan = program.plans.emplace_back(
      internal::Compile(std::move(graph), {pool, options.rewrite || offloads}));
  // What follows an operator with unlisted blobs may read blobs that only that operator knows of.
  const bool certain = (program.traits & kUnlistedBlobs) == 0;
  for (const int entry : plan.entries) {
    const internal::SlotPlan& slot = plan.slots[entry];
    (certain && !slot.optional ? program.inputs : program.optional_inputs).push_back(slot.name);
  }
  for (const int result : plan.results) program.outputs.push_back(plan.slots[result].name);
  program.traits |= plan.traits;
#ifndef DOPPIO_WITHOUT_GLOG
  VLOG(1) << "net " << Quoted(program.name) << ": " << plan.steps.size() << " steps, "
          << plan.tasks.steps.size() << " tasks, " << plan.buffer_count << " buffers";
#endif
}

Workspace::Data::NetState& StateOf(const std::shared_ptr<const Program>& program,
                                   Workspace::Data& data) {
  for (Workspace::Data::NetState& state : data.states) {
    if (!state.program.owner_before(program) && !program.owner_before(state.program)) return state;
  }
  data.DropDeadStates();
  Workspace::Data::NetState state{program, {}};
  for (const Plan& plan : program->plans) {
    state.plans.push_back(std::make_shared<internal::RunState>(plan));
  }
  return data.states.emplace_back(std::move(state));
}

}  // namespace

Net::Net(NetSpec spec) : Net(std::move(spec), Options()) {}

Net::Net(NetSpec spec, Options options) try {
  const cpu::FloatMode float_mode;
  auto program = std::make_shared<Program>();
  program->name = spec.name;
  CheckOffloadOptions(options.backend, spec);
  for (Graph& graph : BuildGraphs(std::move(spec), {options.fetch, std::move(options.constants)})) {
    if (options.inspect) options.inspect(graph);
    AddPlan(*program, std::move(graph), options);
  }
  if (program->plans.size() > 1) {
    std::unordered_set<std::string> seen;
    std::erase_if(program->outputs,
                  [&](const std::string& name) { return !seen.insert(name).second; });
  }
  if (options.fetch) program->outputs = *options.fetch;
  program_ = std::move(program);
} catch (...) {
  RethrowAs(ErrorKind::kInvalidModel);
}

void Net::Run(Workspace& workspace) const { Run(workspace, RunOptions()); }

void Net::Run(Workspace& workspace, const RunOptions& options) const try {
  // A span, since an operator that runs other nets here may move the list of states.
  for (const auto& state : std::span(StateOf(program_, Workspace::Data::Of(workspace)).plans)) {
    state->Run(workspace, options);
  }
} catch (const std::bad_alloc&) {
  internal::AlarmPeers(program_->traits);
  FailAs(ErrorKind::kOutOfResources, "out of memory while running the net ", Quoted(name()));
} catch (...) {
  internal::AlarmPeers(program_->traits);
  throw;
}

const std::string& Net::name() const { return program_->name; }
const std::vector<std::string>& Net::inputs() const { return program_->inputs; }
const std::vector<std::string>& Net::optional_inputs() const { return program_->optional_inputs; }
const std::vector<std::string>& Net::outputs() const { return program_->outputs; }

uint32_t Net::traits() const {
  return program_->traits &
         (kRandom | kSideEffects | kOrdered | kNestedNets | kUnlistedBlobs | internal::kHasPeers);
}

size_t Net::step_count() const {
  size_t count = 0;
  for (const Plan& plan : program_->plans) count += plan.steps.size();
  return count;
}

}  // namespace doppio
