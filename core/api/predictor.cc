#include "doppio/predictor.h"

#include <algorithm>
#include <optional>

#include "core/api/idle_workspaces.h"
#include "core/api/input_contract.h"
#include "core/api/run_async.h"
#include "core/base/error_kind.h"
#include "core/base/mix.h"
#include "core/executor/workspace_data.h"
#include "core/threads/per_process.h"
#include "doppio/graph.h"
#include "doppio/net_file.h"

namespace doppio {
namespace {

bool ReadsNothing(const NetSpec& net) {
  return std::ranges::all_of(net.ops, [](const OpSpec& op) { return op.inputs.empty(); });
}

// What the options state comes last, and so takes priority.
std::vector<TensorSpec> StatedInputs(const Model& model, const PredictorOptions& options) {
  std::vector<TensorSpec> stated = model.declared.inputs;
  stated.insert(stated.end(), options.expected_inputs.begin(), options.expected_inputs.end());
  return stated;
}

Net Compile(Model model, const PredictorOptions& options) {
  for (const std::string& name : options.inputs) model.weights.erase(name);
  std::vector<std::string> outputs =
      options.outputs.empty() ? DefaultOutputs(model.net) : options.outputs;
  // An input that the caller names may be fetched even if no operator reads it.
  for (const std::string& name : options.inputs) model.net.external_inputs.push_back(name);
  return Net(std::move(model.net), {std::move(outputs), std::move(model.weights), options.rewrite,
                                    options.workspace.pool, options.backend});
}

}  // namespace

Model MakeModel(NetSpec init_net, NetSpec predict_net, BlobMap weights,
                const PredictorOptions& options) {
  const bool takes_inputs = !init_net.external_inputs.empty() && !ReadsNothing(init_net);
  const bool only_fills = !predict_net.ops.empty() && ReadsNothing(predict_net);
  DOPPIO_CHECK(!(takes_inputs && only_fills && weights.empty()),
               "the init net and the predict net seem to be swapped: the init net ",
               Quoted(init_net.source), " has inputs, and the predict net ",
               Quoted(predict_net.source), " only fills blobs");
  Workspace workspace(options.workspace);
  const Net init(std::move(init_net), {.rewrite = false, .pool = options.workspace.pool});
  for (const auto* names : {&init.inputs(), &init.optional_inputs()}) {
    for (const std::string& name : *names) {
      if (auto weight = weights.extract(name)) {
        workspace.CreateBlob(name) = std::move(weight.mapped());
      }
    }
  }
  for (const std::string& name : init.inputs()) {
    DOPPIO_CHECK(workspace.HasBlob(name), "the init net reads ", Quoted(name),
                 ", which it does not write and no weight supplies; are the init net and the "
                 "predict net swapped?");
  }
  init.Run(workspace);

  if (!predict_net.external_inputs.empty()) {
    const std::string& first = predict_net.external_inputs[0];
    const Blob* const placeholder = workspace.FindBlob(first);
    if (placeholder != nullptr && placeholder->tensor().size() == 1 &&
        std::ranges::find(init.inputs(), first) == init.inputs().end()) {
      workspace.RemoveBlob(first);
    }
  }
  for (auto& [name, blob] : Workspace::Data::Of(workspace).blobs) {
    if (!blob.empty()) weights.try_emplace(name, std::move(blob));
  }
  for (const std::string& name : options.inputs) weights.erase(name);
  return {std::move(predict_net), std::move(weights)};
}

struct Predictor::Data {
  Data(Model model, const PredictorOptions& given)
      : contract(model.net, StatedInputs(model, given)),
        net(Compile(std::move(model), given)),
        options(given.workspace) {
    if (!options.pool) options.pool = ThreadPool::Default();
    contract.Bind(net);
  }

  uint64_t NewStream() {
    return Mix(options.stream, ~streams.fetch_add(1, std::memory_order_relaxed));
  }

  internal::InputContract contract;
  const Net net;
  WorkspaceOptions options;
  std::atomic<uint64_t> streams{0};           // A count that orders nothing.
  PerProcess<internal::IdleWorkspaces> idle;  // For Run(inputs).
};

Predictor::Predictor(Model model, const PredictorOptions& options) try
    : data_(std::make_shared<Data>(std::move(model), options)) {
} catch (...) {
  RethrowAs(ErrorKind::kInvalidModel);
}

Predictor Predictor::Load(const std::string& init_net_path, const std::string& predict_net_path,
                          const PredictorOptions& options) {
  NetSpec predict_net = ReadNet(predict_net_path);
  NetSpec init_net = init_net_path.empty() ? NetSpec() : ReadNet(init_net_path);
  return Predictor(MakeModel(std::move(init_net), std::move(predict_net), {}, options), options);
}

const std::vector<std::string>& Predictor::inputs() const { return data_->net.inputs(); }
const std::vector<std::string>& Predictor::outputs() const { return data_->net.outputs(); }
const Net& Predictor::net() const { return data_->net; }

Workspace Predictor::NewWorkspace() const {
  Workspace workspace(data_->options);
  Workspace::Data::Of(workspace).StartStream(data_->NewStream());
  return workspace;
}

void Predictor::Run(Workspace& workspace, const RunOptions& options) const {
  Workspace::Data& state = Workspace::Data::Of(workspace);
  try {
    state.feeds.BeginRequest(state, data_->contract);
    data_->net.Run(workspace, options);
  } catch (...) {
    // An earlier request's results must not pass for this one's.
    for (const std::string& name : outputs()) {
      if (const auto found = state.blobs.find(name); found != state.blobs.end()) {
        found->second = Blob();
      }
    }
    state.feeds.EndRequest(state, data_->contract);
    throw;
  }
  state.feeds.EndRequest(state, data_->contract);
}

TensorMap Predictor::Run(const TensorMap& inputs, const RunOptions& options) const {
  const std::shared_ptr<Data> data = data_;
  for (const auto& [name, tensor] : inputs) data->contract.Check(name, tensor.type());
  std::optional<Workspace> idle = data->idle->Take();
  Workspace workspace = idle ? std::move(*idle) : Workspace(data->options);
  TensorMap results;
  try {
    Workspace::Data::Of(workspace).StartStream(data->NewStream());
    for (const auto& [name, tensor] : inputs) workspace.Feed(name, tensor);
    data->net.Run(workspace, options);
    for (const std::string& name : data->net.outputs()) {
      const Blob& blob = workspace.GetBlob(name);
      if (blob.is_tensor()) results.emplace(name, blob.tensor().Owned());
    }
  } catch (const OutOfResources&) {
    throw;  // The workspace goes, with all that its operators keep.
  } catch (...) {
    data->idle->Return(std::move(workspace));
    throw;
  }
  data->idle->Return(std::move(workspace));
  return results;
}

void Predictor::RunAsync(TensorMap inputs, RunOptions options, Callback done) const {
  internal::RunAsync(*this, *data_->options.pool, std::move(inputs), std::move(options),
                     std::move(done));
}

}  // namespace doppio
