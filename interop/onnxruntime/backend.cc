#include "doppio/backend.h"

#include <algorithm>
#include <mutex>

#include "doppio/rewrite.h"
#include "doppio/thread_pool.h"
#include "interop/onnx/export/exporter.h"
#include "interop/onnxruntime/runtime.h"

namespace doppio {
namespace {

using onnx_export::Port;
using Inputs = std::span<const Tensor* const>;

// A model, and the inputs that it was made for.
struct Variant {
  std::vector<Port> inputs;  // Empty for an embedded model, which checks them itself.
  std::vector<Quantization> output_quantizations;
  int threads = 1;
  std::unique_ptr<ort::Model> model;

  bool Fits(Inputs given) const {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const TensorType &type = inputs[i].type, &other = given[i]->type();
      if (type.dtype != other.dtype || type.rank() != other.rank() ||
          type.quantization != other.quantization) {
        return false;
      }
    }
    return true;
  }
};

std::vector<std::string> Names(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

// An ONNX model needs its inputs' dtypes, ranks and quantizations, which only a run reveals. So it
// is made by the first run, and serves every later one whatever the sizes.
class Variants {
 public:
  explicit Variants(Subgraph subgraph) : subgraph_(std::move(subgraph)) {
    if (embedded()) return;
    subgraph_.net.external_inputs = subgraph_.inputs;
    graph_.emplace(std::move(subgraph_.net),
                   Graph::Options{subgraph_.outputs,
                                  BlobMap(subgraph_.weights.begin(), subgraph_.weights.end())});
    subgraph_.weights.clear();
    ThreadPool no_workers(1);
    RemoveDeadNodes(*graph_);
    FoldConstants(*graph_, no_workers);
    onnx_export::CheckOperators(*graph_);
  }

  bool embedded() const { return !subgraph_.onnx_model.empty(); }
  // Those that follow the inputs in each call, as an embedded model's weights do.
  const TensorMap& weights() const { return subgraph_.weights; }

  std::shared_ptr<const Variant> For(Inputs inputs, int threads) {
    constexpr size_t kMostKept = 8;
    const std::lock_guard lock(mutex_);
    for (const std::shared_ptr<const Variant>& variant : variants_) {
      if (variant->threads == threads && variant->Fits(inputs)) return variant;
    }
    auto made = std::make_shared<Variant>(embedded() ? Load(threads) : Export(inputs, threads));
    if (variants_.size() == kMostKept) variants_.erase(variants_.begin());
    return variants_.emplace_back(std::move(made));
  }

 private:
  Variant Load(int threads) const {
    std::vector<std::string> names = subgraph_.inputs;
    for (const auto& [name, weight] : weights()) names.push_back(name);
    return {{},
            std::vector<Quantization>(subgraph_.outputs.size()),
            threads,
            std::make_unique<ort::Model>(subgraph_.onnx_model, threads, names, subgraph_.outputs)};
  }

  Variant Export(Inputs inputs, int threads) {
    std::vector<Port> ports;
    for (size_t i = 0; i < inputs.size(); ++i)
      ports.push_back({subgraph_.inputs[i], inputs[i]->type()});
    for (Value* value : graph_->Values()) {
      const auto port =
          value->entry() ? std::ranges::find(ports, value->name, &Port::name) : ports.end();
      if (port != ports.end()) value->type = port->type;
    }
    InferTypes(*graph_);  // For Doppio's own checks of the operators' inputs.
    onnx_export::Exported exported = onnx_export::Export(*graph_, ports, subgraph_.outputs,
                                                         {onnx_export::Rounding::kAsTheEngine});
    Variant variant{ports,
                    {},
                    threads,
                    std::make_unique<ort::Model>(exported.model, threads, Names(exported.inputs),
                                                 Names(exported.outputs))};
    for (const Port& output : exported.outputs) {
      variant.output_quantizations.push_back(output.type.quantization);
    }
    return variant;
  }

  Subgraph subgraph_;
  std::mutex mutex_;  // For the members below.
  std::optional<Graph> graph_;
  std::vector<std::shared_ptr<const Variant>> variants_;
};

class Session : public BackendSession {
 public:
  Session(std::shared_ptr<Variants> variants, int threads)
      : variants_(std::move(variants)), threads_(threads) {
    if (variants_->embedded()) variant_ = variants_->For({}, threads);
  }

  bool WantsInt8(size_t input) const override {
    return variants_->embedded() && variant_->model->TakesInt8(input);
  }

  void Run(const OpContext& /*ctx*/, Inputs inputs, std::span<Tensor> outputs) override {
    if (!variant_ || !variant_->Fits(inputs)) variant_ = variants_->For(inputs, threads_);
    if (results_.empty()) Start(inputs.size(), outputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) Point(i, *inputs[i]);
    std::ranges::fill(results_, nullptr);
    variant_->model->Run(values_, results_);
    for (size_t i = 0; i < outputs.size(); ++i) owned_results_[i].reset(results_[i]);
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = ort::Adopt(std::move(owned_results_[i]), variant_->output_quantizations[i]);
    }
  }

 private:
  // ONNX Runtime's description of an input, which lasts for as long as the input stays in place.
  struct View {
    const void* data = nullptr;
    DType dtype = DType::kUndefined;
    Shape shape{};
    ort::ValuePointer value{};
  };

  void Start(size_t input_count, size_t output_count) {
    views_.resize(input_count + variants_->weights().size());
    values_.resize(views_.size());
    size_t i = input_count;
    for (const auto& [name, weight] : variants_->weights()) {
      const bool shifts = types::kQuantizedUint8.Contains(weight.type()) && WantsInt8(i);
      if (shifts) ShiftCodes(weight, shifted_weights_.emplace_back());
      Point(i++, shifts ? shifted_weights_.back() : weight);
    }
    owned_results_.resize(output_count);
    results_.resize(output_count);
  }

  void Point(size_t i, const Tensor& input) {
    View& view = views_[i];
    if (view.data == input.bytes().data() && view.dtype == input.dtype() &&
        view.shape == input.shape()) {
      return;
    }
    view = {input.bytes().data(), input.dtype(), input.shape(), ort::Wrap(input)};
    values_[i] = view.value.get();
  }

  const std::shared_ptr<Variants> variants_;
  const int threads_;
  std::shared_ptr<const Variant> variant_;
  std::vector<Tensor> shifted_weights_;
  std::vector<View> views_;
  std::vector<const OrtValue*> values_;
  std::vector<OrtValue*> results_;
  std::vector<ort::ValuePointer> owned_results_;
};

class Compiled : public CompiledSubgraph {
 public:
  explicit Compiled(Subgraph subgraph)
      : variants_(std::make_shared<Variants>(std::move(subgraph))) {}

  std::unique_ptr<BackendSession> NewSession(int threads) const override {
    return std::make_unique<Session>(variants_, threads);
  }

 private:
  std::shared_ptr<Variants> variants_;
};

class OnnxRuntimeBackend : public Backend {
 public:
  std::string WhyNot(const Node& node) const override { return onnx_export::WhyNotOffloaded(node); }

  std::unique_ptr<CompiledSubgraph> Compile(Subgraph subgraph) const override {
    return std::make_unique<Compiled>(std::move(subgraph));
  }
};

[[maybe_unused]] const bool kRegistered =
    RegisterBackend("onnxruntime", std::make_unique<OnnxRuntimeBackend>());

}  // namespace
}  // namespace doppio
