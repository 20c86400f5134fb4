#pragma once

#include <string>
#include <vector>

#include "doppio/predictor.h"

namespace doppio::tools {

// Reads the requests that a list flag names. Each item is one of:
//
// - A safetensors file: one request.
// - A .npy file: one request of a net with one input. Its tensor has the empty name.
// - NAME=FILE.npy: one input. A request ends where a name comes again.
// - A folder. If its .npy files are named after blobs that `net` reads, it is one request.
//   Otherwise each of its files and folders is an item, in the order of their names.
std::vector<TensorMap> ReadSamples(const std::string& list, const NetSpec& net);

// Gives the tensors without a name that of the model's only input.
void NameSamples(std::vector<TensorMap>& samples, const Model& model,
                 const PredictorOptions& options);

}  // namespace doppio::tools
