// Makes the zeros that an operator puts around a convolution's input part of its padding.

#include <algorithm>
#include <array>
#include <utility>

#include "core/registry/passes.h"
#include "doppio/traits.h"
#include "operators/conv/conv.h"

namespace doppio {
namespace {

// Has the convolution supply the zeros, if they only widen a map of this spatial rank.
bool TakeZeros(const traits::ZeroPadding& padding, int spatial_rank, Conv& conv) {
  const int rank = spatial_rank + 2, first_spatial = conv.window.order == Order::kNchw ? 2 : 1;
  if (spatial_rank == 0 || (padding.rank != 0 && padding.rank != rank)) return false;
  const auto& axes = padding.axes;
  constexpr int64_t kMostZeros = 1 << 20;  // Keeps the window's arithmetic from overflowing.
  std::array<int64_t, kMaxSpatialRank> zeros_before{}, zeros_after{};
  std::array<bool, kMaxSpatialRank + 2> seen{};
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i] < -rank || axes[i] >= rank) return false;
    const int64_t axis = (axes[i] + rank) % rank, spatial = axis - first_spatial;
    const int64_t before = padding.pads[i], after = padding.pads[i + axes.size()];
    if (std::exchange(seen[axis], true)) return false;
    if (before == 0 && after == 0) continue;
    if (spatial < 0 || spatial >= spatial_rank || std::min(before, after) < 0 ||
        std::max(before, after) > kMostZeros) {
      return false;
    }
    zeros_before[spatial] = before;
    zeros_after[spatial] = after;
  }
  conv.zeros_before = zeros_before;
  conv.zeros_after = zeros_after;
  return true;
}

void FoldZeroPadIntoConv(Graph& graph) {
  for (Node* node : graph.Nodes()) {
    Conv* conv = node->As<Conv>();
    if (conv == nullptr || graph.SoleReader(node->inputs[Conv::kX]) != node) continue;
    Node* pad = node->inputs[Conv::kX]->producer;
    const auto padding = TraitOf<traits::ZeroPadding>(pad);
    if (padding && TakeZeros(*padding, conv->SpatialRank(*node), *conv)) {
      graph.SetInput(node, Conv::kX, pad->inputs[0]);
      graph.TakeOver(node, pad);
    }
  }
}
DOPPIO_PASS(FoldZeroPadIntoConv);

}  // namespace
}  // namespace doppio
