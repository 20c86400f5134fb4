#pragma once

#include "cli/model_flags.h"
#include "doppio/detail/inspect.h"

namespace doppio::tools {

inline InspectOptions InspectOptionsOf(const Job& job) {
  InspectOptions options{.outputs = job.options.outputs,
                         .backend = job.options.backend,
                         .expected_inputs = job.options.expected_inputs};
  for (const auto& [name, tensor] : job.inputs) options.input_types[name] = tensor.type();
  return options;
}

}  // namespace doppio::tools
