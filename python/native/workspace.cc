#include "doppio/workspace.h"

#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "core/base/error_kind.h"
#include "core/executor/workspace_data.h"
#include "core/inspect/profile_report.h"
#include "core/io/net_proto.h"
#include "core/platform/fork.h"
#include "doppio/schema.h"
#include "python/native/arrays.h"
#include "python/native/running.h"

namespace doppio::python {
namespace {

WorkspaceOptions MakeOptions(std::optional<int> threads, std::optional<uint64_t> seed,
                             std::string root_folder, bool allow_outside_root, bool map_files) {
  return {.pool = threads ? std::make_shared<ThreadPool>(*threads) : nullptr,
          .seed = seed,
          .root_folder = std::move(root_folder),
          .allow_outside_root = allow_outside_root,
          .map_files = map_files};
}

template <class Message>
Message Parsed(const nb::bytes& content) try {
  Message message;
  io::ParseBinary(View(content), message);
  return message;
} catch (...) {
  RethrowAs(ErrorKind::kInvalidModel);
}

NetSpec ParsedNet(const nb::bytes& content) try {
  return io::ParseBinaryNet(io::Input(View(content)), "");
} catch (...) {
  RethrowAs(ErrorKind::kInvalidModel);
}

// A workspace on which Python threads take turns.
class SharedWorkspace {
 public:
  explicit SharedWorkspace(const WorkspaceOptions& options) : workspace_(options) {}

  // Gives one thread the workspace for as long as it lives. It is made and ends under the GIL.
  class Turn {
   public:
    explicit Turn(SharedWorkspace& shared) : shared_(shared) {
      if (!shared.mutex_.try_lock()) {
        // In both cases the holder would never let go.
        DOPPIO_CHECK(shared.generation_ == platform::ForkGeneration(),
                     "another thread was using the workspace when the process forked; reset it");
        DOPPIO_CHECK(shared.holder_ != std::this_thread::get_id(),
                     "a signal handler cannot use the workspace while a net runs in it");
        WithoutGil([&] { shared.mutex_.lock(); });
      }
      shared.holder_ = std::this_thread::get_id();
      shared.generation_ = platform::ForkGeneration();
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      shared_.holder_ = {};
      shared_.mutex_.unlock();
    }

    Workspace* operator->() const { return &shared_.workspace_; }

   private:
    SharedWorkspace& shared_;
  };

  void RunOnce(NetSpec spec) {
    const Turn turn(*this);
    // An operator on small inputs is not worth another thread.
    constexpr int64_t kSmall = 1 << 16;
    Interruptible once(true, spec.ops.size() == 1 ? kSmall : -1);
    once.Run(spec.ops.empty() ? 0 : SizeOf(spec.ops[0].inputs), {}, [&](const RunOptions& options) {
      Net(std::move(spec), {.rewrite = false, .pool = workspace_.options().pool})
          .Run(workspace_, options);
    });
    Workspace::Data::Of(workspace_).DropDeadStates();
  }

  void CreateNet(NetSpec spec, bool overwrite) {
    const Turn turn(*this);
    const Net* net = nullptr;
    WithoutGil([&] { net = &workspace_.CreateNet(std::move(spec), overwrite); });
    runs_.erase(net->name());
  }

  void RunNet(const std::string& name, int64_t times, const RunOptions& given) {
    const Turn turn(*this);
    const auto& nets = Workspace::Data::Of(workspace_).nets;
    const auto found = nets.find(name);
    if (found == nets.end()) return workspace_.RunNet(name);  // It throws, and suggests a name.
    const Net& net = found->second;
    Interruptible& runs = runs_.try_emplace(name, (net.traits() & kNestedNets) != 0).first->second;
    for (int64_t time = 0; time < times; ++time) {
      runs.Run(SizeOf(net.inputs()), given,
               [&](const RunOptions& options) { net.Run(workspace_, options); });
      CheckSignals();
    }
  }

  void RunPlan(const PlanDef& plan, const RunOptions& given) {
    const Turn turn(*this);
    runs_.clear();  // The plan may replace nets.
    Interruptible().Run(0, given,
                        [&](const RunOptions& options) { workspace_.RunPlan(plan, options); });
  }

  std::vector<std::string> Nets() {
    const Turn turn(*this);
    std::vector<std::string> names;
    for (const auto& [name, net] : Workspace::Data::Of(workspace_).nets) names.push_back(name);
    return names;
  }

 private:
  int64_t SizeOf(const std::vector<std::string>& names) const {
    int64_t size = 0;
    for (const std::string& name : names) {
      if (const Blob* blob = workspace_.FindBlob(name)) size += blob->tensor().size();
    }
    return size;
  }

  Workspace workspace_;
  std::map<std::string, Interruptible> runs_;  // By the net's name.
  std::mutex mutex_;
  // The thread and the process that last took the mutex. The GIL guards both.
  std::thread::id holder_;
  uint64_t generation_ = 0;
};

using Self = SharedWorkspace;
using Turn = SharedWorkspace::Turn;

}  // namespace

void BindWorkspace(nb::module_& module) {
  nb::class_<WorkspaceOptions>(module, "WorkspaceOptions")
      .def(nb::new_(&MakeOptions), nb::arg("threads").none(), nb::arg("seed").none(),
           nb::arg("root_folder"), nb::arg("allow_outside_root"), nb::arg("map_files"));
  nb::class_<Self>(module, "Workspace")
      .def(nb::init<const WorkspaceOptions&>())
      .def("blobs", [](Self& self) { return Turn(self)->Blobs(); })
      .def("has_blob",
           [](Self& self, const std::string& name) { return Turn(self)->HasBlob(name); })
      .def("create_blob", [](Self& self, const std::string& name) { Turn(self)->CreateBlob(name); })
      .def("remove_blob",
           [](Self& self, const std::string& name) { return Turn(self)->RemoveBlob(name); })
      .def(
          "feed",
          [](Self& self, const std::string& name, nb::handle value) {
            Blob blob = ToBlob(name, value);
            Turn(self)->CreateBlob(name) = std::move(blob);
          },
          nb::arg("name"), nb::arg("value").none())
      .def("fetch",
           [](Self& self, const std::string& name) {
             Blob blob = Turn(self)->GetBlob(name);
             return ToPython(std::move(blob));
           })
      .def("nets", &Self::Nets)
      .def("run_operator_once",
           [](Self& self, const nb::bytes& op) {
             self.RunOnce({.ops = {ToSpec(Parsed<OperatorDef>(op))}});
           })
      .def("run_net_once", [](Self& self, const nb::bytes& net) { self.RunOnce(ParsedNet(net)); })
      .def("create_net", [](Self& self, const nb::bytes& net,
                            bool overwrite) { self.CreateNet(ParsedNet(net), overwrite); })
      .def("run_net",
           [](Self& self, const std::string& name, int64_t times) { self.RunNet(name, times, {}); })
      .def("profile_net",
           [](Self& self, const std::string& name, int64_t times) {
             Profiler profiler;
             self.RunNet(name, times, {.observer = &profiler});
             return nb::make_tuple(ProfileTables(profiler, times),
                                   formatting::JsonText(ProfileJson(profiler, times)));
           })
      .def("run_plan",
           [](Self& self, const nb::bytes& plan) { self.RunPlan(Parsed<PlanDef>(plan), {}); });
}

}  // namespace doppio::python
