#pragma once

#include <optional>
#include <string>
#include <vector>

#include "doppio/detail/compare.h"
#include "doppio/predictor.h"

// Tests without C++. A case is a folder with net.pbtxt, expected.safetensors and, as needed,
// input.safetensors, weights.safetensors and case.json. docs/command-line.md describes them.

namespace doppio {

// The cases in or under a folder, sorted.
DOPPIO_API std::vector<std::string> FindTestCases(const std::string& folder);

// Why the case fails; nothing if it passes. The case sets the seed and the root folder.
DOPPIO_API std::optional<std::string> RunTestCase(const std::string& folder,
                                                  WorkspaceOptions options = {});

// Runs the model, and makes `folder` a case that expects the same outputs.
DOPPIO_API void RecordTestCase(const std::string& folder, const Model& model,
                               const TensorMap& inputs, PredictorOptions options,
                               const CompareOptions& tolerance = {});

}  // namespace doppio
