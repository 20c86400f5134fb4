// The backend that runs a subgraph as a net of Doppio's own.

#include "doppio/backend.h"
#include "doppio/workspace.h"

namespace doppio {
namespace {

class NetSession : public BackendSession {
 public:
  NetSession(Net net, const std::vector<std::string>& inputs,
             const std::vector<std::string>& outputs)
      : net_(std::move(net)) {
    for (const std::string& name : inputs) inputs_.push_back(&workspace_.CreateBlob(name));
    for (const std::string& name : outputs) outputs_.push_back(&workspace_.CreateBlob(name));
  }

  void Run(const OpContext& ctx, std::span<const Tensor* const> inputs,
           std::span<Tensor> outputs) override {
    for (size_t i = 0; i < inputs.size(); ++i) inputs_[i]->mutable_tensor() = *inputs[i];
    ctx.RunNested(net_, workspace_);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = outputs_[i]->tensor();
    // A producer whose memory is still shared would have to allocate on its next run.
    for (Blob* input : inputs_) input->mutable_tensor() = Tensor();
  }

 private:
  Net net_;
  Workspace workspace_;
  std::vector<Blob*> inputs_, outputs_;
};

class CompiledNet : public CompiledSubgraph {
 public:
  explicit CompiledNet(Subgraph subgraph)
      : inputs_(std::move(subgraph.inputs)), outputs_(subgraph.outputs), net_(Compile(subgraph)) {}

  std::unique_ptr<BackendSession> NewSession(int /*threads*/) const override {
    return std::make_unique<NetSession>(net_, inputs_, outputs_);
  }

 private:
  Net Compile(Subgraph& subgraph) const {
    // The caller may have limited its threads, so none is started here.
    Net::Options options{.fetch = outputs_, .pool = std::make_shared<ThreadPool>(1)};
    for (auto& [name, weight] : subgraph.weights) options.constants[name] = std::move(weight);
    subgraph.net.external_inputs = inputs_;
    Net net(std::move(subgraph.net), std::move(options));
    DOPPIO_CHECK((net.traits() & (kRandom | kSideEffects | kOrdered | kUnlistedBlobs)) == 0,
                 "a subgraph can have neither effects nor random operators");
    return net;
  }

  std::vector<std::string> inputs_, outputs_;
  Net net_;
};

class DoppioBackend : public Backend {
 public:
  std::string WhyNot(const Node& /*node*/) const override { return ""; }

  std::unique_ptr<CompiledSubgraph> Compile(Subgraph subgraph) const override {
    DOPPIO_CHECK(subgraph.onnx_model.empty(),
                 "it cannot run an ONNX model, which needs the backend \"onnxruntime\"");
    return std::make_unique<CompiledNet>(std::move(subgraph));
  }
};

[[maybe_unused]] const bool kRegistered =
    RegisterBackend("doppio", std::make_unique<DoppioBackend>());

}  // namespace
}  // namespace doppio
