#pragma once

#include <exception>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "doppio/run_options.h"
#include "doppio/signature.h"
#include "doppio/workspace.h"

namespace doppio {

// The files of a model, as `doppio run` takes them.
struct ModelPaths {
  std::string net{};       // A text or binary net, an exported predictor or an ONNX model.
  std::string init_net{};  // Optional: a net that runs once and makes weights.
  // safetensors files or minidbs. They take priority over the init net and over the model's own
  // weights, and no two may hold the same name.
  std::vector<std::string> weights{};
};

// A net and its weights, before they are compiled.
struct Model {
  NetSpec net;
  BlobMap weights;
  // What the model's files state about its inputs and outputs. Requests are held to the inputs'
  // dtypes and shapes.
  Signature declared{};
  // For reports: the file or the init net's operator that each weight came from.
  std::map<std::string, std::string, std::less<>> weight_sources{};
};

struct PredictorOptions {
  // Blobs that requests supply although the init net or the weights have them. Placeholders that
  // Caffe2's exporters write need not be listed.
  std::vector<std::string> inputs{};
  // By default the net's external outputs or, without any, the final values that nothing reads.
  std::vector<std::string> outputs{};
  bool rewrite = true;
  // For the init net and for every request. Each workspace and request derives its own stream.
  WorkspaceOptions workspace{};
  OffloadOptions backend{};  // Naming one implies `rewrite`.
  // If not empty, all the inputs that requests will supply. Loading fails if the net needs any
  // other, as it does when a weight is missing. Requests are held to the dtypes and shapes given.
  std::vector<TensorSpec> expected_inputs{};
  // Lets the init net's random fills stand in for weights that the given ones lack.
  bool partial_weights = false;
};

// Reads the files, and runs the init net. `options.workspace.map_files` maps safetensors weights.
DOPPIO_API Model LoadModel(const ModelPaths& paths, const PredictorOptions& options = {});

// Runs the init net and keeps the blobs that are not the net's inputs. `weights` replace what the
// init net makes under their names, and it derives further blobs from them.
DOPPIO_API Model MakeModel(NetSpec init_net, NetSpec predict_net, BlobMap weights = {},
                           const PredictorOptions& options = {});

// A net over frozen weights. It is immutable and cheap to copy, and every function may be called
// from any thread. To replace a model under load, swap the copy that new requests take: requests
// in flight keep the old one alive.
class DOPPIO_API Predictor {
 public:
  using Callback = std::function<void(TensorMap outputs, std::exception_ptr error)>;

  explicit Predictor(Model model, const PredictorOptions& options = {});
  // LoadModel, and then the constructor.
  static Predictor Load(const ModelPaths& paths, const PredictorOptions& options = {});
  // The same for two nets. The init net's path may be empty.
  static Predictor Load(const std::string& init_net_path, const std::string& predict_net_path,
                        const PredictorOptions& options = {});

  const std::vector<std::string>& inputs() const;
  const std::vector<std::string>& outputs() const;
  // The types of inputs() and outputs(), in their order, as far as the model's files state them or
  // its operators imply them. A net may accept more: FC flattens an input of any rank.
  const Signature& signature() const;
  const Net& net() const;

  // Returns tensors that the caller owns. Throws InvalidInput for a missing, extra or unfit input.
  TensorMap Run(const TensorMap& inputs, const RunOptions& options = {}) const;

  // The same on one of the pool's threads or, if it has none, before returning. Borrowed inputs
  // must live until the result is in. Past the pool's QueueLimits the result is OutOfResources,
  // before this returns. The callback must not throw; it may wait for other requests.
  std::future<TensorMap> RunAsync(TensorMap inputs, RunOptions options = {}) const;
  void RunAsync(TensorMap inputs, RunOptions options, Callback done) const;

  // A workspace for one thread's requests. It holds activations only.
  Workspace NewWorkspace() const;
  // Reads the inputs from the workspace and leaves the outputs there; after a failure, none. Once
  // shapes have settled, it allocates nothing and looks up no name. Each request feeds all the
  // inputs, or none to repeat the last request.
  void Run(Workspace& workspace, const RunOptions& options = {}) const;

 private:
  struct Data;
  std::shared_ptr<Data> data_;
};

}  // namespace doppio
