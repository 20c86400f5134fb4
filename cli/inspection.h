#pragma once

#include "cli/model_flags.h"
#include "doppio/detail/inspect.h"

namespace doppio::tools {

inline InspectOptions InspectOptionsOf(const Job& job) {
  InspectOptions options{.outputs = job.options.outputs, .backend = job.options.backend};
  for (const auto& [name, tensor] : job.inputs) options.input_types[name] = tensor.type();
  return options;
}

}  // namespace doppio::tools
