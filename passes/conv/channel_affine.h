#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "doppio/graph.h"
#include "kernels/common/window.h"

// For rules that join operators which scale and shift each channel by constants.

namespace doppio {

// A map whose rank and channels a rule has learnt from constants.
struct KnownMap {
  const Value* value;
  int rank;
  int64_t channels;
  Order order;

  int channel_axis() const { return order == Order::kNchw ? 1 : rank - 1; }
};

// y = x * scale + shift, for each channel.
struct ChannelAffine {
  std::vector<float> scale, shift;
};

// The values of a constant float tensor; empty for any other value.
std::span<const float> ConstantFloats(const Value* value);

// What `node`, which reads the map, does to it, if that has this form.
std::optional<ChannelAffine> AffineOf(const Node& node, const KnownMap& map);

}  // namespace doppio
