#include <algorithm>
#include <cmath>
#include <optional>

#include "doppio/rewrite.h"
#include "operators/common/node_arg.h"
#include "passes/conv/channel_affine.h"
#include "passes/conv/rules.h"

// Rules that move a neighbour's arithmetic into a convolution's weights, bias and padding.

namespace doppio {
namespace {

// Folds the convolution's sole reader, if that is possible. The weights are scaled as they are
// packed, which saves a copy of them.
bool FoldReader(Graph& graph, Node* node, Conv& conv, const Shape& weights) {
  Node* reader = graph.SoleReader(node->outputs[0]);
  if (reader == nullptr) return false;
  const KnownMap map{node->outputs[0], weights.rank(), weights[0], conv.window.order};
  std::optional<ChannelAffine> affine = AffineOf(*reader, map);
  if (!affine) return false;
  std::span<const float> bias;
  if (node->inputs.size() > Conv::kBias) {
    bias = ConstantFloats(node->inputs[Conv::kBias]);
    if (bias.empty() || node->inputs[Conv::kBias]->tensor()->shape() != Shape{map.channels}) {
      return false;
    }
  }
  for (size_t c = 0; c < affine->scale.size(); ++c) {
    if (!bias.empty()) affine->shift[c] += bias[c] * affine->scale[c];
    if (!conv.scale.empty()) affine->scale[c] *= conv.scale[c];
    // An infinite factor gives other results inside a sum than outside.
    if (!std::isfinite(affine->scale[c])) return false;
  }
  conv.scale = std::move(affine->scale);
  SetConvBias(graph, node, affine->shift);
  graph.AbsorbReader(node, reader);
  return true;
}

void FoldChannelArithmeticIntoConv(Graph& graph) {
  for (Node* node : graph.Nodes()) {
    Conv* conv = node->As<Conv>();
    const Shape* weights = conv != nullptr ? ConstantConvWeights(*node) : nullptr;
    if (weights == nullptr || conv->bounds != Bounds()) continue;
    while (FoldReader(graph, node, *conv, *weights)) {
    }
  }
}
DOPPIO_REWRITE(Phase::kFold, FoldChannelArithmeticIntoConv);

// Has the convolution supply the zeros that `pad` puts around a map of this spatial rank, if that
// is all that `pad` does.
bool TakeZeros(const Node& pad, int spatial_rank, Conv& conv) {
  enum class Mode : uint8_t { kConstant };
  if (ArgOf<Mode>(pad, "mode") != Mode::kConstant || ArgOf<Scalar>(pad, "value").real != 0) {
    return false;
  }
  const int rank = spatial_rank + 2, first_spatial = conv.window.order == Order::kNchw ? 2 : 1;
  std::vector<int64_t> axes;
  if (pad.type() == "PadImage") {
    if (spatial_rank != 2 || ArgOf<Order>(pad, "order") != conv.window.order) return false;
    axes = {first_spatial, first_spatial + 1};
  } else if (const auto& given = ArgOf<std::optional<std::vector<int64_t>>>(pad, "axes")) {
    axes = *given;
  } else {
    for (int axis = 0; axis < rank; ++axis) axes.push_back(axis);
  }
  const auto& pads = ArgOf<std::vector<int64_t>>(pad, "pads");
  if (pads.size() != 2 * axes.size()) return false;

  constexpr int64_t kMostZeros = 1 << 20;  // Keeps the window's arithmetic from overflowing.
  std::array<int64_t, kMaxSpatialRank> zeros_before{}, zeros_after{};
  std::array<bool, kMaxSpatialRank + 2> seen{};
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i] < -rank || axes[i] >= rank) return false;
    const int64_t axis = (axes[i] + rank) % rank, spatial = axis - first_spatial;
    const int64_t before = pads[i], after = pads[i + axes.size()];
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
    if (pad == nullptr || (pad->type() != "Pad" && pad->type() != "PadImage")) continue;
    if (const int rank = conv->SpatialRank(*node); rank != 0 && TakeZeros(*pad, rank, *conv)) {
      graph.SetInput(node, Conv::kX, pad->inputs[0]);
      graph.TakeOver(node, pad);
    }
  }
}
DOPPIO_REWRITE(Phase::kFold, FoldZeroPadIntoConv);

}  // namespace
}  // namespace doppio
