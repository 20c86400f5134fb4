#include "doppio/traits.h"

#include <algorithm>
#include <numeric>

#include "doppio/graph.h"

namespace doppio {
namespace traits {

AbsorbsClamp ClampsTo(float& low, float& high) {
  return {[&low, &high](Clamp clamp, const Node& reader) {
    if (!reader.schema->InputPort(0).types.Contains({DType::kFloat, {}})) return false;
    // Two clamps in a row are one, whose bounds are the first one's after the second.
    for (float* bound : {&low, &high}) *bound = std::min(std::max(*bound, clamp.low), clamp.high);
    return true;
  }};
}

std::optional<ChannelsLast> InOrder(Order& order, size_t outputs) {
  if (order != Order::kNchw) return std::nullopt;
  return ChannelsLast{.switch_to_nhwc = [&order] { order = Order::kNhwc; }, .outputs = outputs};
}

std::optional<ChannelsLast> AlongAxis(int64_t& axis, size_t inputs, size_t outputs) {
  if (axis < -4 || axis >= 4) return std::nullopt;
  ChannelsLast trait{[&axis] { axis = AxisInNhwc(axis); }, std::vector<size_t>(inputs), outputs};
  std::iota(trait.inputs.begin(), trait.inputs.end(), size_t{0});
  return trait;
}

}  // namespace traits

void internal::ReadTrait(const Node& node, std::string_view type, void* optional_trait) {
  if (node.erased || node.schema == nullptr) return;
  for (const TraitSchema& stated : node.schema->stated_traits) {  // The last statement counts.
    if (stated.type != type) continue;
    stated.read(static_cast<char*>(node.op.get()) + stated.offset, node, optional_trait);
  }
}

std::span<const float> ConstantFloats(const Node& node, size_t input) {
  const Tensor* const tensor = input < node.inputs.size() ? node.inputs[input]->tensor() : nullptr;
  if (tensor == nullptr || !types::kFloat.Contains(tensor->type())) return {};
  return tensor->values<float>();
}

}  // namespace doppio
