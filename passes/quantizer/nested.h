#pragma once

#include <optional>

#include "passes/quantizer/weights.h"

namespace doppio::quantizer {

// The node with the products and tables of its nested nets quantized, or nothing if there are none
// that are worth it. The values in a loop or a branch cannot be calibrated reliably, so ranges are
// chosen at run time.
std::optional<OpSpec> QuantizeNestedNets(const Node& node, const QuantizerOptions& options,
                                         WeightStore& store);

// The bits that the options give a table.
int BitsFor(const Value& table, const QuantizerOptions& options);

}  // namespace doppio::quantizer
