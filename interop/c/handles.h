#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "doppio/c_api.h"
#include "doppio/predictor.h"

// What the handles of c_api.h stand for.

struct doppio_error {
  doppio_code code;
  std::string message, client_message{};
};
struct doppio_tensor {
  doppio::Tensor value;
};
struct doppio_options {
  doppio::ModelPaths paths;
  doppio::PredictorOptions value;
};
struct doppio_run_options {
  std::stop_source stop;
  doppio::RunOptions value;
};
struct doppio_workspace {
  doppio::Workspace value;
};
struct doppio_predictor {
  doppio::Predictor value;
  std::vector<doppio_spec> inputs, outputs;  // They point into the value's signature.
};

namespace doppio::c {

// The exception that is being handled, as an error for the caller.
doppio_error* CurrentError() noexcept;

// Calls `body`, and returns what it throws.
template <class F>
doppio_error* Guard(const F& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return CurrentError();
  }
}

// Throws for a null argument.
template <class T>
T* NotNull(T* pointer, const char* name) {
  DOPPIO_CHECK(pointer != nullptr, "the argument ", name, " is NULL");
  return pointer;
}

// Sets `*handle` to a new handle with the value of `make()`, or to null if that throws.
template <class Handle, class F>
doppio_error* Make(Handle** handle, const F& make) noexcept {
  return Guard([&] {
    *NotNull(handle, "for the result") = nullptr;
    *handle = new Handle(make());
  });
}

}  // namespace doppio::c
