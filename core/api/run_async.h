#pragma once

#include "doppio/predictor.h"
#include "doppio/thread_pool.h"

namespace doppio::internal {

// Predictor::RunAsync, on the predictor's pool.
void RunAsync(const Predictor& predictor, ThreadPool& pool, TensorMap inputs, RunOptions options,
              Predictor::Callback done);

}  // namespace doppio::internal
