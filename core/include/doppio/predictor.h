#pragma once

#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "doppio/run_options.h"
#include "doppio/workspace.h"

namespace doppio {

// A net and its weights, before they are compiled.
struct Model {
  NetSpec net;
  BlobMap weights;
};

struct PredictorOptions {
  // Blobs that requests supply although the init net or the weights have them. The first external
  // input need not be listed if the init net gives it a single element, as a placeholder.
  std::vector<std::string> inputs{};
  // By default the net's external outputs or, without any, the final values that nothing reads.
  std::vector<std::string> outputs{};
  bool rewrite = true;
  // For the init net and for every request. Each workspace and request derives its own stream.
  WorkspaceOptions workspace{};
  OffloadOptions backend{};  // Naming one implies `rewrite`.
};

// Runs the init net over `weights` and keeps the blobs that are not the net's inputs.
DOPPIO_API Model MakeModel(NetSpec init_net, NetSpec predict_net, BlobMap weights = {},
                           const PredictorOptions& options = {});

// A net over frozen weights. It is immutable and cheap to copy, and every function may be called
// from any thread. To replace a model under load, swap the copy that new requests take: requests
// in flight keep the old one alive.
class DOPPIO_API Predictor {
 public:
  using Callback = std::function<void(TensorMap outputs, std::exception_ptr error)>;

  explicit Predictor(Model model, const PredictorOptions& options = {});
  // From text or binary NetDef files. The init net's path may be empty.
  static Predictor Load(const std::string& init_net_path, const std::string& predict_net_path,
                        const PredictorOptions& options = {});

  const std::vector<std::string>& inputs() const;
  const std::vector<std::string>& outputs() const;
  const Net& net() const;

  // Returns tensors that the caller owns. Throws for a missing, extra or unfit input.
  TensorMap Run(const TensorMap& inputs, const RunOptions& options = {}) const;

  // The same on one of the pool's threads or, if it has none, before returning. Borrowed inputs
  // must live until the result is in. The callback must not throw.
  std::future<TensorMap> RunAsync(TensorMap inputs, RunOptions options = {}) const;
  void RunAsync(TensorMap inputs, RunOptions options, Callback done) const;

  // A workspace for one thread's requests. It holds activations only.
  Workspace NewWorkspace() const;
  // Reads the inputs from the workspace and leaves the outputs there; after a failure, none. Once
  // shapes have settled, it allocates nothing and looks up no name.
  void Run(Workspace& workspace, const RunOptions& options = {}) const;

 private:
  struct Data;
  std::shared_ptr<Data> data_;
};

}  // namespace doppio
