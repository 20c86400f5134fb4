#include "core/api/run_async.h"

#include <exception>
#include <future>
#include <memory>
#include <utility>

#include "core/executor/call.h"
#include "core/executor/peers.h"
#include "core/threads/scheduler.h"

namespace doppio {
namespace {

class PredictorRequest final : public Request {
 public:
  PredictorRequest(Predictor predictor, TensorMap inputs, RunOptions options,
                   Predictor::Callback done)
      : predictor_(std::move(predictor)),
        inputs_(std::move(inputs)),
        options_(std::move(options)),
        done_(std::move(done)) {
    cancellation = internal::CancellationOf(&options_);
    for (const auto& [name, tensor] : inputs_) {
      if (!tensor.borrowed()) bytes += static_cast<int64_t>(tensor.type().bytes());
    }
  }

  void Compute() noexcept override {
    try {
      // Before it takes a workspace, and finds memory for its values.
      if (cancellation.possible() && (predictor_.net().traits() & internal::kHasPeers) == 0) {
        cancellation.Check(Cancellation::Clock::now());
      }
      outputs_ = predictor_.Run(inputs_, options_);
    } catch (...) {
      RecordFailure();
    }
    inputs_.clear();
  }
  void Complete() noexcept override { done_(std::move(outputs_), std::move(error_)); }
  void RecordFailure() { error_ = std::current_exception(); }

 private:
  const Predictor predictor_;  // Keeps the pool alive.
  TensorMap inputs_, outputs_;
  const RunOptions options_;
  const Predictor::Callback done_;
  std::exception_ptr error_;
};

}  // namespace

void internal::RunAsync(const Predictor& predictor, ThreadPool& pool, TensorMap inputs,
                        RunOptions options, Predictor::Callback done) {
  std::unique_ptr<Request> request = std::make_unique<PredictorRequest>(
      predictor, std::move(inputs), std::move(options), std::move(done));
  try {
    return Scheduler::Of(pool).Submit(request);
  } catch (const OutOfResources&) {
    static_cast<PredictorRequest&>(*request).RecordFailure();
    AlarmPeers(predictor.net().traits());
  }
  request->Complete();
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
