#include "passes/conv/channel_affine.h"

#include <cmath>

#include "operators/common/node_arg.h"

namespace doppio {
namespace {

// For SpatialBN and AffineChannel.
std::optional<ChannelAffine> NormalizationAffine(const Node& node, const KnownMap& map) {
  if (ArgOf<Order>(node, "order") != map.order || node.outputs.size() != 1) return std::nullopt;
  std::vector<std::span<const float>> tables;
  for (const Value* input : std::span(node.inputs).subspan(1)) {
    tables.push_back(ConstantFloats(input));
    if (std::ssize(tables.back()) != map.channels) return std::nullopt;
  }
  ChannelAffine affine{{tables[0].begin(), tables[0].end()}, {tables[1].begin(), tables[1].end()}};
  if (node.type() == "SpatialBN") {
    const float epsilon = ArgOf<float>(node, "epsilon");
    for (size_t c = 0; c < affine.scale.size(); ++c) {
      affine.scale[c] /= std::sqrt(tables[3][c] + epsilon);
      affine.shift[c] -= tables[2][c] * affine.scale[c];
    }
  }
  return affine;
}

// Whether `node` broadcasts an operand of this shape over the map with one value for each channel,
// or one for all, and leaves the map's shape as it is.
bool VariesByChannelOnly(const Node& node, const Shape& shape, const KnownMap& map) {
  const int64_t last = map.rank - shape.rank();
  int64_t first = last;
  if (ArgOf<bool>(node, "broadcast")) {
    if (node.inputs[0] != map.value) return false;
    if (const int64_t axis = ArgOf<int64_t>(node, "axis"); axis != -1) first = axis;
  }
  if (first < 0 || first > last) return false;
  for (int i = 0; i < shape.rank(); ++i) {
    if (shape[i] != 1 && (first + i != map.channel_axis() || shape[i] != map.channels))
      return false;
  }
  return true;
}

// For Add, Sub, Mul and Div.
std::optional<ChannelAffine> ArithmeticAffine(const Node& node, const KnownMap& map) {
  const bool map_first = node.inputs[0] == map.value;
  const Value* operand = node.inputs[map_first ? 1 : 0];
  const std::span<const float> values = ConstantFloats(operand);
  const std::string& type = node.type();
  if (values.empty() || (!map_first && (type == "Sub" || type == "Div")) ||
      !VariesByChannelOnly(node, operand->tensor()->shape(), map)) {
    return std::nullopt;
  }
  ChannelAffine affine;
  for (int64_t c = 0; c < map.channels; ++c) {
    const float value = values[values.size() == 1 ? 0 : c];
    affine.scale.push_back(type == "Mul" ? value : type == "Div" ? 1 / value : 1);
    affine.shift.push_back(type == "Add" ? value : type == "Sub" ? -value : 0);
  }
  return affine;
}

}  // namespace

std::span<const float> ConstantFloats(const Value* value) {
  const Tensor* tensor = value->tensor();
  if (tensor == nullptr || !types::kFloat.Contains(tensor->type())) return {};
  return tensor->values<float>();
}

std::optional<ChannelAffine> AffineOf(const Node& node, const KnownMap& map) {
  const std::string& type = node.type();
  if (type == "SpatialBN" || type == "AffineChannel") return NormalizationAffine(node, map);
  if (type == "Add" || type == "Sub" || type == "Mul" || type == "Div") {
    return ArithmeticAffine(node, map);
  }
  return std::nullopt;
}

}  // namespace doppio
