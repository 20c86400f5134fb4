#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/net.h"

namespace doppio {

class PlanDef;

struct WorkspaceOptions {
  std::shared_ptr<ThreadPool> pool{};  // Null for the default pool.
  // For random operators that have no seed of their own or from their net. Without it, entropy.
  std::optional<uint64_t> seed{};
  // Workspaces with equal seeds draw independent numbers if their streams differ.
  uint64_t stream = 0;
  // Where nets' Load and Save operators find files, and whether they may go outside it.
  std::string root_folder = ".";
  bool allow_outside_root = false;
  // Whether Load maps safetensors files instead of reading them.
  bool map_files = false;
};

// Named blobs, and the state of the nets that run on them. Use it from one thread at a time. Blobs
// keep their addresses until they are removed, also when the workspace is moved.
class DOPPIO_API Workspace {
 public:
  Workspace();
  explicit Workspace(WorkspaceOptions options);
  Workspace(Workspace&&) noexcept;
  Workspace& operator=(Workspace&&) noexcept;
  ~Workspace();

  // A workspace with this one's options and a random stream of its own. It can read all of this
  // one's blobs, but its writes stay its own, except to the keys of `forwarded`, which stand for
  // the blobs that they map to. This one must outlive it, and not change while it runs.
  Workspace NewChild(const std::map<std::string, std::string>& forwarded = {}) const;

  // The blob that writes to this name reach. A new one starts as a copy of the parent's, or empty.
  Blob& CreateBlob(std::string_view name);
  // Null if there is none.
  const Blob* FindBlob(std::string_view name) const;
  // Throws, with a suggestion, if there is none.
  const Blob& GetBlob(std::string_view name) const;
  bool HasBlob(std::string_view name) const { return FindBlob(name) != nullptr; }
  // False if this workspace has no such blob of its own.
  bool RemoveBlob(std::string_view name);
  // All visible names, sorted.
  std::vector<std::string> Blobs() const;

  void Feed(std::string_view name, Tensor tensor);
  // The reference is good until the blob is next written. A copy of the tensor keeps its values.
  const Tensor& Fetch(std::string_view name) const;

  void RunOperatorOnce(OpSpec op);
  void RunOperatorOnce(const OperatorDef& op) { RunOperatorOnce(ToSpec(op)); }
  void RunNetOnce(NetSpec net);
  void RunNetOnce(const NetDef& net) { RunNetOnce(ToSpec(net)); }
  // Compiles the net and keeps it under its name, which must be new unless `overwrite` is set.
  const Net& CreateNet(NetSpec net, bool overwrite = false);
  const Net& CreateNet(const NetDef& net, bool overwrite = false) {
    return CreateNet(ToSpec(net), overwrite);
  }
  void RunNet(std::string_view name);
  void RunNet(std::string_view name, const RunOptions& options);
  // Creates the plan's nets here, and runs its steps.
  void RunPlan(const PlanDef& plan);
  void RunPlan(const PlanDef& plan, const RunOptions& options);

  const WorkspaceOptions& options() const;

  struct Data;  // Defined inside the library.

 private:
  std::unique_ptr<Data> data_;
};

}  // namespace doppio
