#pragma once

#include <optional>

#include "core/signature/partial_types.h"

// What Caffe2's layers demand of inputs whose rank is unknown, which no trial of Infer can find
// out.

namespace doppio::signature {

// FC, its variants and MatMul, with constant weights.
struct FullyConnected {
  int axis;
  int64_t depth;  // The product of the input's dimensions from `axis` on.
};
std::optional<FullyConnected> AsFullyConnected(const Node& node);

// For a convolution with constant weights, the rank and the channels of its input.
std::optional<Shape> ConvolutionInput(const Node& node);

// Gives the inputs of an embedding lookup their rank, and its indices their range.
void DemandOfLookup(const Node& node, PartialTypes& types);

// Gives inputs the shapes that ports of their names usually take.
void DemandOfUsualPorts(const Node& node, PartialTypes& types);

// Whether the node's first output holds the elements of its first input, in whatever shape.
bool PassesValuesOn(const Node& node);

// Gives the inputs of a Concat what follows from each other, and from `output` if that is not null.
// False if the node is no Concat.
bool DemandOfConcat(const Node& node, const Shape* output, PartialTypes& types);

// Narrows the ids that a value may hold.
void RestrictIds(PartialType& type, Range ids);

}  // namespace doppio::signature
