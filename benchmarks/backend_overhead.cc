// What it costs to cross into a backend and back. It prints nanoseconds per run of a tiny net.
//
// Each backend is wrapped so that its call is made once or twice in a run. The difference between
// the two is the call, and what is left of a run is the boundary, the net's own entry and exit
// included.

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "doppio/backend.h"
#include "doppio/detail/random_tensor.h"
#include "doppio/doppio.h"

namespace doppio {
namespace {

int calls_per_run = 1;

class RepeatingSession : public BackendSession {
 public:
  explicit RepeatingSession(std::unique_ptr<BackendSession> inner) : inner_(std::move(inner)) {}

  void Run(const OpContext& ctx, std::span<const Tensor* const> inputs,
           std::span<Tensor> outputs) override {
    for (int call = 0; call < calls_per_run; ++call) {
      if (call > 0) std::ranges::fill(outputs, Tensor());
      inner_->Run(ctx, inputs, outputs);
    }
  }

 private:
  std::unique_ptr<BackendSession> inner_;
};

class RepeatingSubgraph : public CompiledSubgraph {
 public:
  explicit RepeatingSubgraph(std::unique_ptr<CompiledSubgraph> inner) : inner_(std::move(inner)) {}

  std::unique_ptr<BackendSession> NewSession(int threads) const override {
    return std::make_unique<RepeatingSession>(inner_->NewSession(threads));
  }

 private:
  std::unique_ptr<CompiledSubgraph> inner_;
};

class RepeatingBackend : public Backend {
 public:
  explicit RepeatingBackend(const Backend& inner) : inner_(inner) {}

  std::string WhyNot(const Node& node) const override { return inner_.WhyNot(node); }
  std::unique_ptr<CompiledSubgraph> Compile(Subgraph subgraph) const override {
    return std::make_unique<RepeatingSubgraph>(inner_.Compile(std::move(subgraph)));
  }

 private:
  const Backend& inner_;
};

// The median over batches of runs.
double Nanoseconds(const Model& model, const std::string& backend, int calls) {
  constexpr int kBatches = 101, kRuns = 200;
  calls_per_run = calls;
  const Predictor predictor(model,
                            {.workspace = {std::make_shared<ThreadPool>(1)}, .backend = {backend}});
  Workspace workspace = predictor.NewWorkspace();
  for (const std::string& name : predictor.inputs()) {
    workspace.Feed(name, RandomTensor({DType::kFloat, {1, 16}}, -1, 1, 0));
  }
  std::vector<double> times;
  for (int batch = 0; batch < kBatches; ++batch) {
    const auto begin = std::chrono::steady_clock::now();
    for (int run = 0; run < kRuns; ++run) predictor.Run(workspace);
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - begin;
    times.push_back(time.count() / kRuns);
  }
  std::ranges::sort(times);
  return times[kBatches / 2];
}

void Measure(const std::string& backend) {
  const std::string repeating = backend + " repeated";
  RegisterBackend(repeating, std::make_unique<RepeatingBackend>(GetBackend(backend)));
  for (const int tensors : {1, 4}) {
    Model model;
    for (int i = 0; i < tensors; ++i) {
      model.net.ops.push_back({"Int8Quantize", {Text('x', i)}, {Text('y', i)}});
    }
    const double once = Nanoseconds(model, repeating, 1);
    const double call = Nanoseconds(model, repeating, 2) - once;
    std::printf("%-12s %7d %8.0f %8.0f %9.0f %11.0f\n", backend.c_str(), tensors, once, call,
                once - call, Nanoseconds(model, "", 1));
  }
}

}  // namespace
}  // namespace doppio

int main() {
  std::printf("backend      in, out      run     call  boundary  no backend\n");
  for (const char* backend : {"doppio", "onnxruntime"}) {
    try {
      doppio::Measure(backend);
    } catch (const doppio::Error& error) {
      std::printf("%s\n", error.what());
    }
  }
}
