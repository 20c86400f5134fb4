#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "doppio/predictor.h"

// Turning a float model into one with 8-bit products and fused embedding rows. It comes with the
// operator family `quantizer`.

namespace doppio {

struct QuantizerOptions {
  int embedding_bits = 8;  // 8, 4 or 2. A table whose rows would not fill whole bytes gets 8.
  // Operators that stay in float, each by its name or by that of its first output.
  std::vector<std::string> skip{};
  // By default the net's external outputs or, without any, the final values that nothing reads.
  std::vector<std::string> outputs{};
  WorkspaceOptions workspace{};
  // Told after each step how many of all steps are done.
  std::function<void(size_t done, size_t total)> progress{};
};

// How far quantized results are from the float ones, over all their values.
struct Deviation {
  std::string name;
  double cosine = 1;
  double relative = 0;  // The norm of the difference, over the norm of the float results.
  double largest = 0;   // The largest absolute difference.
};

struct QuantizedModel {
  Model model;  // It takes the float model's inputs, and gives its outputs as floats.
  int64_t bytes_before = 0, bytes_after = 0;  // Of the weights that the nets read.
  // What each quantized product or lookup loses on its own, on the first sample; the worst first.
  // The names are those that `skip` takes.
  std::vector<Deviation> layers;
};

// Folds normalisation into convolutions, and makes Conv and FC with constant weights Int8 operators
// with a scale for each output. The activations, pools, sums and concatenations between them
// follow. Each activation's range is that of the `samples`, of which each is one request. Throws
// for a net with nested nets or aliases, and for samples that give values that are not finite.
DOPPIO_API QuantizedModel QuantizeModel(const Model& model, std::span<const TensorMap> samples,
                                        const QuantizerOptions& options = {});

// Runs both on every sample, and compares each float output of `reference`.
DOPPIO_API std::vector<Deviation> CompareOutputs(const Predictor& reference, const Predictor& other,
                                                 std::span<const TensorMap> samples);

}  // namespace doppio
