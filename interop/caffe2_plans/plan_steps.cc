#include "interop/caffe2_plans/plan_steps.h"

#include <algorithm>
#include <set>

#include "core/base/error_kind.h"
#include "doppio/limits.h"
#include "doppio/schema.h"

namespace doppio::internal {
namespace {

std::chrono::milliseconds Interval(const char* field, int64_t value, int64_t milliseconds_each) {
  DOPPIO_CHECK(value > 0, field, " must be positive but is ", value);
  // As good as never, and far from overflowing a clock.
  constexpr int64_t kLongest = int64_t{1} << 30;
  return std::chrono::milliseconds(std::min(value, kLongest / milliseconds_each) *
                                   milliseconds_each);
}

class StepLoader {
 public:
  StepLoader(const PlanNets& nets, const Workspace& workspace) : nets_(nets) {
    for (std::string& name : workspace.Blobs()) blobs_.insert(std::move(name));
    for (const auto& [name, net] : nets) {
      blobs_.insert(net.outputs().begin(), net.outputs().end());
      any_blob_may_appear_ |= (net.traits() & kUnlistedBlobs) != 0;
    }
  }

  PlanStep Load(const ExecutionStep& def, const io::Provenance& from, int depth) const {
    std::string description = Text(from.Position(), "step ", Quoted(def.name()));
    PlanStep step = io::Within(description, [&] {
      DOPPIO_CHECK(depth <= kMaxNesting, "steps are nested more than ", kMaxNesting, " deep");
      return LoadOwnFields(def);
    });
    step.description = std::move(description);
    for (int i = 0; i < def.substep_size(); ++i) {
      const ExecutionStep& substep = def.substep(i);
      (substep.has_run_every_ms() ? step.reporters : step.substeps)
          .push_back(
              Load(substep, from.OfField(def, ExecutionStep::kSubstepFieldNumber, i), depth + 1));
    }
    if (def.num_concurrent_instances() > 1 ||
        (def.concurrent_substeps() && step.substeps.size() > 1)) {
      step.copies = std::max(def.num_concurrent_instances(), 1);
    }
    return step;
  }

 private:
  PlanStep LoadOwnFields(const ExecutionStep& def) const {
    DOPPIO_CHECK(def.network().empty() || def.substep().empty(),
                 "it may have nets or substeps, but not both");
    PlanStep step;
    step.own_workspace = def.create_workspace();
    for (const std::string& name : def.network()) step.nets.push_back(FindNet(name));
    if (def.has_should_stop_blob()) {
      DOPPIO_CHECK(!def.has_num_iter(), "it may have num_iter or should_stop_blob, but not both");
      CheckStopBlob(def.should_stop_blob());
      step.stop_blob = def.should_stop_blob();
      if (def.only_once()) step.rounds = 1;
    } else {
      DOPPIO_CHECK(!def.only_once(), "only_once needs should_stop_blob");
      DOPPIO_CHECK(def.num_iter() >= 0, "num_iter must not be negative but is ", def.num_iter());
      step.rounds = def.has_num_iter() ? def.num_iter() : 1;
    }
    if (def.has_run_every_ms()) step.interval = Interval("run_every_ms", def.run_every_ms(), 1);
    if (def.has_report_net()) {
      PlanStep& report = step.reporters.emplace_back();
      report.nets = {FindNet(def.report_net())};
      report.rounds = 1;
      report.interval = Interval("report_interval", def.report_interval(), 1000);
    }
    return step;
  }

  const Net* FindNet(const std::string& name) const {
    if (const auto found = nets_.find(name); found != nets_.end()) return &found->second;
    std::vector<std::string> names;
    for (const auto& [known, net] : nets_) names.push_back(known);
    Fail("the plan has no net ", Quoted(name), names.empty() ? "" : "; it has ", Join(names),
         Suggestion(name, names));
  }

  void CheckStopBlob(const std::string& name) const {
    DOPPIO_CHECK(any_blob_may_appear_ || blobs_.contains(name), "its should_stop_blob ",
                 Quoted(name), " does not exist, and no net of the plan writes it",
                 Suggestion(name, std::vector(blobs_.begin(), blobs_.end())));
  }

  const PlanNets& nets_;
  std::set<std::string> blobs_;
  bool any_blob_may_appear_ = false;
};

}  // namespace

std::vector<PlanStep> LoadPlan(const PlanDef& plan, const io::Provenance& from,
                               Workspace& workspace, PlanNets& nets) try {
  for (int i = 0; i < plan.network_size(); ++i) {
    const io::Provenance inner = from.OfField(plan, PlanDef::kNetworkFieldNumber, i);
    NetSpec net = io::ToSpec(plan.network(i), inner);
    const std::string name = net.name;
    DOPPIO_CHECK(!nets.contains(name), inner.Position(), "the plan has two nets named ",
                 Quoted(name));
    // Caffe2's NetBuilder gives its first net the empty name, which a workspace cannot keep.
    nets.emplace(name, name.empty() ? Net(std::move(net), {.pool = workspace.options().pool})
                                    : workspace.CreateNet(std::move(net), true));
  }
  const StepLoader loader(nets, workspace);
  std::vector<PlanStep> steps;
  for (int i = 0; i < plan.execution_step_size(); ++i) {
    steps.push_back(loader.Load(plan.execution_step(i),
                                from.OfField(plan, PlanDef::kExecutionStepFieldNumber, i), 1));
  }
  return steps;
} catch (...) {
  RethrowAs(ErrorKind::kInvalidModel);
}

}  // namespace doppio::internal
