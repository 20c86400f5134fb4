#pragma once

#include <span>
#include <string>
#include <vector>

#include "doppio/graph.h"
#include "doppio/signature.h"

namespace doppio {

// The types of a graph's entry values and fetched values, from what is stated about its inputs and
// from its operators. Of two specs with one name, the later takes priority. Throws InvalidModel if
// an operator refuses its weights for every request. The graph must not have been rewritten.
Signature InferSignature(const Graph& graph, std::span<const TensorSpec> stated);

// Fills in what `outputs` leave open from the specs that a file declares under their names.
void AddDeclaredOutputs(std::span<const TensorSpec> declared, std::vector<TensorSpec>& outputs);

// Unless `expected` is empty, throws InvalidModel if it lacks one of the inputs. `weights` are the
// names to suggest.
void CheckExpectedInputs(std::span<const std::string> inputs, std::span<const TensorSpec> expected,
                         std::span<const std::string> weights);

}  // namespace doppio
