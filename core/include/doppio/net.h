#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "doppio/detail/blob_map.h"
#include "doppio/detail/offload_options.h"
#include "doppio/net_spec.h"
#include "doppio/thread_pool.h"

namespace doppio {

class Graph;
class Workspace;
struct RunOptions;

namespace internal {
struct Program;
}

// A checked and compiled net. It is immutable and cheap to copy, and any number of threads may run
// it at once, each in a workspace of its own.
class DOPPIO_API Net {
 public:
  struct Options {
    // The blobs that a run leaves in the workspace; the others may be rewritten away. Without a
    // list, every blob that the net writes.
    std::optional<std::vector<std::string>> fetch{};
    // Blobs that never change. The net keeps what it needs, and does not look for them in
    // workspaces.
    BlobMap constants{};
    bool rewrite = true;
    std::shared_ptr<ThreadPool> pool{};  // For folding and packing; null for the default pool.
    OffloadOptions backend{};            // Naming one implies `rewrite`.
    // Sees the checked graph before it is rewritten, and may throw to refuse it.
    std::function<void(const Graph&)> inspect{};
  };

  explicit Net(NetSpec spec);
  Net(NetSpec spec, Options options);

  // Checks the types of all that can be known from the inputs, and then runs. After a failure the
  // workspace stays usable: each output has its old value, its new one, or none, except that
  // an operator which was working in place may have changed a part of its blob.
  void Run(Workspace& workspace) const;
  void Run(Workspace& workspace, const RunOptions& options) const;

  const std::string& name() const;
  // The blobs that a run needs in the workspace, those that it reads if they are there, and those
  // that it leaves.
  const std::vector<std::string>& inputs() const;
  const std::vector<std::string>& optional_inputs() const;
  const std::vector<std::string>& outputs() const;
  // The union of its operators' effects, as Trait bits.
  uint32_t traits() const;
  // How many operators a run executes after rewriting.
  size_t step_count() const;

 private:
  friend struct internal::Program;

  std::shared_ptr<const internal::Program> program_;
};

}  // namespace doppio
