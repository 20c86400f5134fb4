#pragma once

#include <optional>
#include <string>
#include <vector>

#include "doppio/model_file.h"

namespace doppio::python {

// What doppio.Model holds: a net or a plan with its weights, and the options that it was given.
struct LoadedModel {
  Model model{};  // For a plan, only the weights.
  PredictorOptions options{};
  std::optional<ModelFile> plan{};

  // Throws for a plan.
  const Model& Net() const;
  // A copy in which these blobs are inputs, also where the weights have them.
  LoadedModel WithInputs(const std::vector<std::string>& names) const;
  // What can be told without compiling, also of a net that has faults.
  Signature InferSignature() const;
};

}  // namespace doppio::python
