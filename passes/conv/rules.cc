#include <algorithm>

#include "core/registry/passes.h"
#include "operators/conv/algorithms.h"
#include "passes/absorb.h"

namespace doppio {
namespace {

// Whether the value is known to be a map of this order and spatial rank.
bool IsMapLike(const Value& value, Order order, int spatial_rank) {
  const Convolution* other = value.producer != nullptr ? Convolution::Of(*value.producer) : nullptr;
  return other != nullptr && other->window.order == order &&
         other->SpatialRank(*value.producer) == spatial_rank;
}

void AbsorbSum(Graph& graph, Node* node, Conv& conv) {
  Node* sum = graph.SoleReader(node->outputs[0]);
  const Shape* weights = Conv::ConstantWeights(*node);
  if (!TraitOf<traits::Addition>(sum) || sum->inputs.size() != 2 || weights == nullptr ||
      conv.bounds != Bounds()) {
    return;
  }
  Value* residual = sum->inputs[sum->inputs[0] == node->outputs[0] ? 1 : 0];
  if (const auto broadcast = TraitOf<traits::Broadcast>(sum)) {
    // An operand of another rank could not change its layout with the map's.
    if (broadcast->axis != nullptr ||
        !IsMapLike(*residual, conv.window.order, weights->rank() - 2)) {
      return;
    }
    conv.residual_broadcasts = true;
  }
  std::vector<Value*> inputs = node->inputs;
  if (inputs.size() <= Conv::kBias) {
    inputs.push_back(AddVector(graph, *node, "/bias", std::vector<float>((*weights)[0])));
  }
  inputs.push_back(residual);
  graph.AbsorbReader(node, sum);
  node->schema = FindSchema("ConvSum");
  graph.SetInputs(node, std::move(inputs));
}

void AbsorbSumIntoConv(Graph& graph) {
  for (Node* node : graph.Nodes()) {
    if (Conv* conv = node->As<Conv>()) AbsorbSum(graph, node, *conv);
  }
}
DOPPIO_PASS(AbsorbSumIntoConv);

bool IsOneOnEveryAxis(const Window::PerAxis& arg) {
  return std::ranges::all_of(arg.list, [](int64_t value) { return value == 1; }) &&
         arg.all.value_or(1) == 1 && arg.height.value_or(1) == 1 && arg.width.value_or(1) == 1;
}

// Tiles of 4 need a quarter of the multiplications but four times the weights; tiles of 2, 4/9 and
// 16/9. Wide layers work on small maps, where reading the weights from memory takes the longer.
// Tuned on ResNet-50.
constexpr int64_t kMostFiltersForLargeTiles = 384 * 256;

void ChooseWinograd(Graph& graph) {
  for (Node* node : graph.Nodes()) {
    Conv* conv = node->As<Conv>();
    const Shape* weights = conv != nullptr ? Conv::ConstantWeights(*node) : nullptr;
    if (weights == nullptr) continue;
    const int64_t outputs = (*weights)[0], inputs = Channels(*weights, conv->weights_order);
    const Window& window = conv->window;
    if (Shape(SpatialDims(*weights, conv->weights_order)) == Shape{3, 3} && window.group == 1 &&
        IsOneOnEveryAxis(window.stride) && IsOneOnEveryAxis(window.dilation) &&
        inputs >= kWinogradChannelUnit && outputs % kWinogradChannelUnit == 0) {
      conv->winograd_tile = inputs * outputs <= kMostFiltersForLargeTiles ? 4 : 2;
    }
  }
}
DOPPIO_PASS(ChooseWinograd);

}  // namespace
}  // namespace doppio
