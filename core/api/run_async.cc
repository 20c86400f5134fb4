#include "core/api/run_async.h"

#include <algorithm>
#include <exception>
#include <future>
#include <memory>
#include <utility>

#include "core/executor/call.h"
#include "core/executor/peers.h"
#include "core/tensor/storage.h"
#include "core/threads/scheduler.h"

namespace doppio {
namespace {

// About what a tensor and its entry in a map take, besides its values.
constexpr int64_t kBytesPerInput = 512;

class PredictorRequest final : public QueuedRequest {
 public:
  PredictorRequest(Predictor predictor, TensorMap inputs, RunOptions options,
                   Predictor::Callback done)
      : predictor_(std::move(predictor)),
        inputs_(std::move(inputs)),
        options_(std::move(options)),
        done_(std::move(done)) {
    cancellation = internal::CancellationOf(&options_);
    for (const auto& [name, tensor] : inputs_) {
      const auto size = static_cast<int64_t>(tensor.borrowed() ? 0 : tensor.type().bytes());
      bytes += kBytesPerInput + std::max(size, TensorBinder::Capacity(tensor));
    }
  }

  void Compute() noexcept override {
    try {
      // A request that was cancelled while it waited should not take a workspace first.
      if (cancellation.possible() && !HasPeers()) {
        cancellation.Check(Cancellation::Clock::now());
      }
      outputs_ = predictor_.Run(inputs_, options_);
    } catch (...) {
      error_ = std::current_exception();
    }
    inputs_.clear();
  }
  void Refuse(const OutOfResources& reason) noexcept override {
    error_ = std::make_exception_ptr(reason);
    if (!HasPeers()) return;
    try {
      std::rethrow_exception(error_);
    } catch (const Error&) {
      internal::AlarmPeers(predictor_.net().traits());
    }
  }
  void Complete() noexcept override { done_(std::move(outputs_), std::move(error_)); }

 private:
  // Other processes must hear of its failure.
  bool HasPeers() const { return (predictor_.net().traits() & internal::kHasPeers) != 0; }

  const Predictor predictor_;  // Keeps the pool alive.
  TensorMap inputs_, outputs_;
  const RunOptions options_;
  const Predictor::Callback done_;
  std::exception_ptr error_;
};

}  // namespace

void internal::RunAsync(const Predictor& predictor, ThreadPool& pool, TensorMap inputs,
                        RunOptions options, Predictor::Callback done) {
  Scheduler::Of(pool).Submit(std::make_unique<PredictorRequest>(
      predictor, std::move(inputs), std::move(options), std::move(done)));
}

std::future<TensorMap> Predictor::RunAsync(TensorMap inputs, RunOptions options) const {
  auto promise = std::make_shared<std::promise<TensorMap>>();
  std::future<TensorMap> future = promise->get_future();
  RunAsync(std::move(inputs), std::move(options),
           [promise = std::move(promise)](TensorMap outputs, std::exception_ptr error) {
             error ? promise->set_exception(std::move(error))
                   : promise->set_value(std::move(outputs));
           });
  return future;
}

}  // namespace doppio
