#include <atomic>
#include <exception>
#include <functional>
#include <system_error>
#include <thread>

#include "core/base/error_kind.h"
#include "core/executor/call.h"
#include "doppio/model_file.h"
#include "interop/caffe2_plans/plan_steps.h"
#include "interop/caffe2_plans/workspace_sharing.h"

namespace doppio {
namespace {

using internal::PlanStep;

// Runs steps. Concurrent ones get threads of their own, not the pool's: they may wait for each
// other, so all of them must make progress however few CPUs there are.
class PlanRunner {
 public:
  explicit PlanRunner(const RunOptions& options)
      : alone_(options), shared_{options.deadline, stop_.get_token(), options.observer} {}

  void Run(const std::vector<PlanStep>& steps, Workspace& workspace) {
    const std::stop_callback forward(alone_.stop, [this] { stop_.request_stop(); });
    Attempt([&] {
      for (const PlanStep& step : steps) RunStep(step, {&workspace, false});
    });
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct Place {
    Workspace* workspace = nullptr;
    bool shared = false;  // Whether other threads use it or its parents.
  };

  // Keeps the first failure of the whole plan, which cancels everything else.
  void Attempt(const std::function<void()>& work) {
    try {
      work();
    } catch (...) {
      {
        const std::lock_guard lock(failure_mutex_);
        if (!failure_) failure_ = std::current_exception();
      }
      stop_.request_stop();
    }
  }

  // Calls `other(i)` for each i < count on a new thread, and `own` on this one. Then calls
  // `finish`, also after a failure, and waits for the threads.
  void RunBeside(int64_t count, const std::function<void(size_t)>& other,
                 const std::function<void()>& own, const std::function<void()>& finish) {
    std::vector<std::thread> threads;
    const int64_t total = thread_count_.fetch_add(count) + count;
    Attempt([&] {
      DOPPIO_CHECK_AS(kInvalidModel, total <= internal::kMaxPlanThreads, "the plan needs ", total,
                      " threads at once, but at most ", internal::kMaxPlanThreads, " are allowed");
      try {
        for (size_t i = 0; std::cmp_less(i, count); ++i) {
          threads.emplace_back([this, &other, i] { Attempt([&] { other(i); }); });
        }
      } catch (const std::system_error& error) {
        FailAs(ErrorKind::kOutOfResources,
               "cannot start a thread for a step of the plan: ", error.what());
      }
      own();
    });
    if (finish) finish();
    for (std::thread& thread : threads) thread.join();
    thread_count_.fetch_sub(count);
    internal::CheckCancelled(&shared_);
  }

  void RunStep(const PlanStep& step, Place place) {
    std::optional<Workspace> child;
    if (step.own_workspace) {
      const auto lock = sharing_.Lock();
      std::map<std::string, std::string> existing;
      for (const std::string& name : place.workspace->Blobs()) existing.emplace(name, name);
      place.workspace = &child.emplace(place.workspace->NewChild(existing));
    }
    if (step.reporters.empty()) return RunRounds(step, place);

    place.shared = true;
    std::mutex mutex;
    std::condition_variable finished;
    bool done = false;
    const auto report = [&](size_t i) {
      for (bool last = false; !last; RunStep(step.reporters[i], place)) {
        std::unique_lock lock(mutex);
        last = finished.wait_for(lock, step.reporters[i].interval, [&] { return done; });
      }
    };
    const auto finish = [&] {
      const std::lock_guard lock(mutex);
      done = true;
      finished.notify_all();
    };
    RunBeside(std::ssize(step.reporters), report, [&] { RunRounds(step, place); }, finish);
  }

  void RunRounds(const PlanStep& step, Place place) {
    if (step.nets.empty() && step.substeps.empty()) return;
    for (int64_t round = 0; !step.rounds || round < *step.rounds; ++round) {
      internal::CheckCancelled(&shared_);
      if (!RunRound(step, place)) return;
    }
  }

  // Returns whether to go on.
  bool RunRound(const PlanStep& step, Place place) {
    for (const Net* net : step.nets) {
      if (place.shared) {
        sharing_.Run(*net, *place.workspace, shared_);
      } else {
        net->Run(*place.workspace, alone_);
      }
      if (ShouldStop(step, place)) return false;
    }
    if (step.copies > 0 && !step.substeps.empty()) {
      const auto run = [&](size_t i) {
        RunStep(step.substeps[i % step.substeps.size()], {place.workspace, true});
      };
      RunBeside(
          step.copies * std::ssize(step.substeps) - 1, [&](size_t i) { run(i + 1); },
          [&] { run(0); }, nullptr);
      return !ShouldStop(step, place);
    }
    for (const PlanStep& substep : step.substeps) {
      RunStep(substep, place);
      if (ShouldStop(step, place)) return false;
    }
    return true;
  }

  // A stop blob that has no value yet is false.
  bool ShouldStop(const PlanStep& step, Place place) {
    if (!step.stop_blob) return false;
    const auto lock = sharing_.Lock();
    const Blob* blob = place.workspace->FindBlob(*step.stop_blob);
    if (blob == nullptr || blob->empty()) return false;
    const Tensor& flag = blob->tensor();
    DOPPIO_CHECK_AS(kInvalidModel, flag.dtype() == DType::kBool && flag.size() == 1,
                    step.description, ": its should_stop_blob ", Quoted(*step.stop_blob),
                    " must be one bool but holds ", blob->Describe());
    return flag.values<bool>()[0];
  }

  std::stop_source stop_;
  // For nets that run alone, and for those that another step's failure must cancel.
  const RunOptions alone_, shared_;
  internal::WorkspaceSharing sharing_;
  std::atomic<int64_t> thread_count_{1};  // A count that orders nothing.
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
};

void LoadAndRun(const PlanDef& plan, const io::Provenance& from, Workspace& workspace,
                const RunOptions& options) {
  internal::PlanNets nets;
  const std::vector<PlanStep> steps = internal::LoadPlan(plan, from, workspace, nets);
  PlanRunner(options).Run(steps, workspace);
}

}  // namespace

void Workspace::RunPlan(const PlanDef& plan) { RunPlan(plan, RunOptions()); }

void Workspace::RunPlan(const PlanDef& plan, const RunOptions& options) {
  LoadAndRun(plan, {}, *this, options);
}

void RunPlan(const ModelFile& file, Workspace& workspace, const RunOptions& options) {
  DOPPIO_CHECK(file.plan, file.net.source, ": the file holds a net, not a plan");
  LoadAndRun(*file.plan, {file.net.source, file.plan_locations.get()}, workspace, options);
}

}  // namespace doppio
