#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "doppio/detail/declaration.h"

// What a declaration can tell the passes about its operator, so that they optimise it without
// knowing its name. Traits that need no parameters, such as kPointwise, are flags in schema.h. The
// others are the structs below. A declaration gives a function that makes one from the operator's
// struct, as it is after Configure:
//
//   .States([](const Relu6&) { return traits::Clamp{0, 6}; })
//
// The function may take the Node as a second parameter, to look at constant inputs, and may return
// a std::optional that is empty where the trait does not hold. Pointers and callbacks in a trait
// refer to the operator's struct, and passes change the operator through them.

namespace doppio {

namespace traits {

// The operator has one input, and computes min(max(x, low), high). NaN stays NaN.
struct Clamp {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

// The operator can clamp its first output as it writes it, which saves a pass over memory.
struct AbsorbsClamp {
  // Makes the operator do the work of `reader` and returns true, or changes nothing.
  std::function<bool(Clamp clamp, const Node& reader)> absorb;
};
// For an operator that clamps a float output to the members `low` and `high`.
DOPPIO_API AbsorbsClamp ClampsTo(float& low, float& high);

// The operator has one output, x * scale + shift, where x is a float input and the rest constant.
struct Affine {
  std::vector<float> scale{}, shift{};
  // The axis of x along which the two vary; a negative one counts from the end. Without it, each
  // has one value.
  std::optional<int64_t> axis{};
  int64_t least_rank = 0;  // An x of lower rank is refused, or broadcast.
  size_t input = 0;        // Which input x is.
};

// The operator is linear in its constant weights, input 1, and adds an optional bias, input 2. An
// Affine along its output's channels can become part of the two.
struct ScalesChannels {
  int rank = 0, axis = 0;  // Of the output, and of its channels.
  int64_t channels = 0;
  std::vector<float>* scale = nullptr;  // Factors that Pack applies to the weights; empty for 1.
};

// The operator adds all its inputs.
struct Addition {};

// The operator works element by element on inputs that it broadcasts against each other.
struct Broadcast {
  // Null for NumPy's rule. Otherwise the axis of input 0 at which input 1 starts, or -1 to align
  // their last axes.
  int64_t* axis = nullptr;
};

// The operator has one input, and surrounds it with zeros. A negative pad crops.
struct ZeroPadding {
  std::vector<int64_t> pads;  // At the beginnings of `axes`, then at their ends.
  std::vector<int64_t> axes;  // A negative one counts from the end.
  int rank = 0;               // What the operator demands of its input, or 0.
};

// The operator takes NCHW feature maps of rank 4, and can be switched to take them as NHWC.
struct ChannelsLast {
  std::function<void()> switch_to_nhwc{};  // Empty if it computes the same either way.
  std::vector<size_t> inputs{0};           // Those that are feature maps.
  size_t outputs = 1;                      // So many of the first outputs are feature maps.
  // NHWC is worth transposing for. Then the operator must demand rank 4 of its feature maps.
  bool preferred = false;
};
// Where an axis of NCHW, from -4 to 3, lies in NHWC.
constexpr int64_t AxisInNhwc(int64_t axis) {
  constexpr int64_t kAxes[] = {0, 3, 1, 2};
  return kAxes[(axis + 4) % 4];
}
// For an operator that works in the order that this member holds.
DOPPIO_API std::optional<ChannelsLast> InOrder(Order& order, size_t outputs = 1);
// For one that joins its first inputs, or cuts the first into its outputs, along this axis.
DOPPIO_API std::optional<ChannelsLast> AlongAxis(int64_t& axis, size_t inputs, size_t outputs);

// The operator transposes an input of rank 4 from the other order to this one.
struct MovesChannels {
  Order to;
};

// The operator's first output has this rank, whatever its inputs are.
struct OutputRank {
  int64_t rank;
};

}  // namespace traits

// For `.With(TakesOrder<Op>)`: the argument `order`, which is read into Op's member of that name,
// and is the order of the first input and the first output.
template <class Op>
void TakesOrder(const Declaration<Op>& op) {
  op.With(DeclareOrder<Op>).States([](Op& self) { return traits::InOrder(self.order); });
}

namespace internal {
DOPPIO_API void ReadTrait(const Node& node, std::string_view type, void* optional_trait);
}  // namespace internal

// What the node's declaration states. Empty also for a node that is null or erased.
template <class T>
std::optional<T> TraitOf(const Node* node) {
  std::optional<T> trait;
  if (node != nullptr) internal::ReadTrait(*node, typeid(T).name(), &trait);
  return trait;
}

// The values of an input that is a constant float tensor; empty for any other, or a missing one.
DOPPIO_API std::span<const float> ConstantFloats(const Node& node, size_t input);

}  // namespace doppio
