#include "doppio/predictor.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <new>
#include <optional>
#include <string_view>

#include "core/api/idle_workspaces.h"
#include "core/api/input_contract.h"
#include "core/api/run_async.h"
#include "core/base/error_kind.h"
#include "core/base/mix.h"
#include "core/executor/workspace_data.h"
#include "core/loading/cut.h"
#include "core/signature/infer_signature.h"
#include "core/threads/per_process.h"
#include "doppio/graph.h"

namespace doppio {
namespace {

// What the options state comes last, and so takes priority.
std::vector<TensorSpec> StatedInputs(const Model& model, const PredictorOptions& options) {
  std::vector<TensorSpec> stated = model.declared.inputs;
  stated.insert(stated.end(), options.expected_inputs.begin(), options.expected_inputs.end());
  return stated;
}

// Also adds what can be told of the net's inputs and outputs to `found`.
Net Compile(Model model, const PredictorOptions& options, Signature& found) {
  const std::vector<TensorSpec> stated = StatedInputs(model, options);
  std::vector<std::string> outputs =
      options.outputs.empty() ? DefaultOutputs(model.net) : options.outputs;
  std::vector<std::string> inputs = options.inputs, weights;
  for (const TensorSpec& spec : options.expected_inputs) inputs.push_back(spec.name);
  for (std::string& name : inputs) {
    model.weights.erase(name);
    // An input that the caller names may be fetched even if no operator reads it.
    model.net.external_inputs.push_back(std::move(name));
  }
  if (!options.expected_inputs.empty()) {
    for (const auto& [name, blob] : model.weights) weights.push_back(name);
  }
  const auto inspect = [&](const Graph& graph) {
    const Signature part = InferSignature(graph, stated);
    found.inputs.insert(found.inputs.end(), part.inputs.begin(), part.inputs.end());
    found.outputs.insert(found.outputs.begin(), part.outputs.begin(), part.outputs.end());
  };
  Net net(std::move(model.net), {std::move(outputs), std::move(model.weights), options.rewrite,
                                 options.workspace.pool, options.backend, inspect});
  CheckExpectedInputs(net.inputs(), options.expected_inputs, weights);
  return net;
}

// The first spec for each name, in the names' order.
std::vector<TensorSpec> SpecsOf(const std::vector<std::string>& names,
                                const std::vector<TensorSpec>& specs) {
  std::map<std::string_view, const TensorSpec*> by_name;
  for (const TensorSpec& spec : specs) by_name.emplace(spec.name, &spec);
  std::vector<TensorSpec> ordered;
  for (const std::string& name : names) {
    const auto spec = by_name.find(name);
    ordered.push_back(spec != by_name.end() ? *spec->second : TensorSpec{name});
  }
  return ordered;
}

}  // namespace

struct Predictor::Data {
  Data(Model model, const PredictorOptions& given)
      : contract(model.net, StatedInputs(model, given)),
        declared(model.declared),
        net(Compile(std::move(model), given, signature)),
        options(given.workspace),
        inputs(net.inputs()) {
    if (!options.pool) options.pool = ThreadPool::Default();
    contract.Bind(net);
    for (const TensorSpec& spec : given.expected_inputs) contract.CheckName(spec.name);
    // A file that gives its inputs types gives them an order too.
    std::map<std::string_view, size_t> places;
    for (const TensorSpec& spec : declared.inputs) {
      if (spec.dtype != DType::kUndefined) places.emplace(spec.name, places.size());
    }
    std::ranges::stable_sort(inputs, {}, [&](const std::string& name) {
      const auto place = places.find(name);
      return place != places.end() ? place->second : places.size();
    });
    AddDeclaredOutputs(declared.outputs, signature.outputs);
    signature = {SpecsOf(inputs, signature.inputs), SpecsOf(net.outputs(), signature.outputs)};
  }

  uint64_t NewStream() {
    return Mix(options.stream, ~streams.fetch_add(1, std::memory_order_relaxed));
  }

  internal::InputContract contract;
  Signature declared, signature;
  const Net net;
  WorkspaceOptions options;
  std::vector<std::string> inputs;
  std::atomic<uint64_t> streams{0};           // A count that orders nothing.
  PerProcess<internal::IdleWorkspaces> idle;  // For Run(inputs).
};

Predictor::Predictor(Model model, const PredictorOptions& options) try {
  loading::CutAtInputs(model.net, options);
  data_ = std::make_shared<Data>(std::move(model), options);
} catch (...) {
  RethrowAs(ErrorKind::kInvalidModel);
}

Predictor Predictor::Load(const ModelPaths& paths, const PredictorOptions& options) {
  return Predictor(LoadModel(paths, options), options);
}

Predictor Predictor::Load(const std::string& init_net_path, const std::string& predict_net_path,
                          const PredictorOptions& options) {
  return Load({.net = predict_net_path, .init_net = init_net_path}, options);
}

const Signature& Predictor::signature() const { return data_->signature; }
const std::vector<std::string>& Predictor::inputs() const { return data_->inputs; }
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

TensorMap Predictor::Run(const TensorMap& inputs, const RunOptions& options) const try {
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
} catch (const std::bad_alloc&) {
  throw OutOfResources("out of memory while running a request");
}

void Predictor::RunAsync(TensorMap inputs, RunOptions options, Callback done) const {
  internal::RunAsync(*this, *data_->options.pool, std::move(inputs), std::move(options),
                     std::move(done));
}

}  // namespace doppio
