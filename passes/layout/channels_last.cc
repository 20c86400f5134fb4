#include <algorithm>
#include <cmath>

#include "doppio/rewrite.h"
#include "operators/common/node_arg.h"
#include "operators/conv/conv.h"
#include "passes/conv/channel_affine.h"
#include "passes/layout/twins.h"

// Convolutions are fastest with their channels last. This rule moves every two-dimensional one to
// NHWC, and with it each operator that follows one and can work in that order.

namespace doppio {
namespace {

constexpr int kRank = 4;
// Where each axis of NCHW lies in NHWC.
constexpr int64_t kMovedAxis[kRank] = {0, 3, 1, 2};

// Operators whose first input and first output are maps, and that take the argument `order`.
constexpr std::string_view kWithOrder[] = {
    "AffineChannel", "AveragePool",      "ChannelShuffle", "GroupNorm", "InstanceNorm",  "LpPool",
    "LRN",           "MaxPool",          "PRelu",          "PadImage",  "ResizeNearest", "RoIAlign",
    "SpatialBN",     "UpsampleBilinear", "UpsampleNearest"};

// The same, for those to which the order of the last three axes means nothing.
constexpr std::string_view kIndifferent[] = {"Abs",
                                             "Acos",
                                             "Asin",
                                             "Atan",
                                             "BatchPermutation",
                                             "Cbrt",
                                             "Ceil",
                                             "Clamp",
                                             "Clip",
                                             "Copy",
                                             "Cos",
                                             "Cosh",
                                             "Cube",
                                             "Dropout",
                                             "Elu",
                                             "Erf",
                                             "Exp",
                                             "Floor",
                                             "Gelu",
                                             "HardSigmoid",
                                             "HardTanh",
                                             "LeakyRelu",
                                             "Log",
                                             "Log1p",
                                             "Logit",
                                             "Mish",
                                             "Negative",
                                             "Reciprocal",
                                             "Relu",
                                             "ReluN",
                                             "Rsqrt",
                                             "Scale",
                                             "Selu",
                                             "Sigmoid",
                                             "Sign",
                                             "Sin",
                                             "Sinh",
                                             "Softplus",
                                             "Softsign",
                                             "Sqr",
                                             "Sqrt",
                                             "StopGradient",
                                             "Swish",
                                             "Tan",
                                             "Tanh",
                                             "ThresholdedRelu"};

// Operators whose inputs all have one shape, and those that broadcast two.
constexpr std::string_view kPointwise[] = {"Max", "Mean", "Min", "Sum"};
constexpr std::string_view kBroadcasting[] = {"Add", "Div", "Mul", "Pow", "Sub"};

bool IsOneOf(const Node& node, std::span<const std::string_view> types) {
  return std::ranges::find(types, node.type()) != types.end();
}

OpSpec WithArg(OpSpec spec, Argument arg, std::string_view replaced = "") {
  std::erase_if(spec.args, [&](const Argument& old) { return old.name == replaced; });
  spec.SetArg(std::move(arg));
  return spec;
}

class ChannelsLast {
 public:
  explicit ChannelsLast(Graph& graph) : graph_(graph), twins_(graph) {}

  void Visit(Node* node) {
    if (node->erased || node->schema == nullptr || node->outputs.empty()) return;
    if (Convolution* conv = Convolution::Of(*node)) return MoveConvolution(node, *conv);
    const auto has_twin = [this](const Value* value) { return twins_.Has(value); };
    if (std::ranges::none_of(node->inputs, has_twin)) return;
    const std::string& type = node->type();
    if (IsOneOf(*node, kPointwise)) return Move(node, node->spec, node->inputs.size());
    if (IsOneOf(*node, kBroadcasting)) return MoveBroadcast(node);
    if (type == "Concat") return MoveAlongAxis(node, node->inputs.size(), 1);
    if (!has_twin(node->inputs[0])) return;
    if (IsOneOf(*node, kIndifferent)) return Move(node, node->spec);
    if (type == "Split") return MoveAlongAxis(node, 1, node->outputs.size());
    if (type == "Slice") return MoveSlice(node);
    if (PutsChannelsLast(*node)) return Move(node, {.type = "Copy"}, 1, 0);
    if (IsOneOf(*node, kWithOrder) && ArgOf<Order>(*node, "order") == Order::kNchw &&
        !MoveAffineChain(node)) {
      Move(node, WithArg(node->spec, Argument::String("order", "NHWC")), 1,
           type == "LRN" ? node->outputs.size() : 1);
    }
  }

 private:
  static bool PutsChannelsLast(const Node& node) {
    return node.type() == "NCHW2NHWC" ||
           (node.type() == "Transpose" &&
            ArgOf<std::vector<int64_t>>(node, "axes") == std::vector<int64_t>{0, 2, 3, 1});
  }

  // As the gate of a squeeze-and-excitation block is.
  static bool IsReshapedToMap(const Value& value) {
    const Node* node = value.producer;
    if (node == nullptr || node->type() != "Reshape" || node->outputs[0] != &value) return false;
    const Argument* shape = node->spec.FindArg("shape");
    return node->inputs.size() == 1 && shape != nullptr && shape->ints.size() == kRank;
  }

  // Replaces the node with one whose first inputs and outputs, as many as given, are twins.
  void Move(Node* node, const OpSpec& spec, size_t map_inputs = 1, size_t map_outputs = 1) {
    std::vector<Value*> inputs = node->inputs;
    for (size_t i = 0; i < map_inputs; ++i) inputs[i] = twins_.Of(inputs[i], node);
    Node* const moved = graph_.Insert(node, *node, spec, std::move(inputs), node->outputs);
    graph_.TakeOver(moved, node);
    for (size_t i = 0; i < map_outputs; ++i) twins_.MoveOutput(moved, i);
  }

  // It stays the same node, since earlier rules have changed its operator.
  void MoveConvolution(Node* node, Convolution& conv) {
    if (conv.window.order != Order::kNchw || conv.SpatialRank(*node) != kRank - 2) return;
    conv.window.order = Order::kNhwc;
    for (const size_t i : {Convolution::kX, Convolution::kResidual}) {
      if (i < node->inputs.size()) graph_.SetInput(node, i, twins_.Of(node->inputs[i], node));
    }
    twins_.MoveOutput(node, 0);
  }

  void MoveAlongAxis(Node* node, size_t map_inputs, size_t map_outputs) {
    const int64_t axis = *ArgOf<std::optional<int64_t>>(*node, "axis");
    if (ArgOf<bool>(*node, "add_axis") || axis < -kRank || axis >= kRank) return;
    OpSpec spec =
        WithArg(node->spec, Argument::Int("axis", kMovedAxis[(axis + kRank) % kRank]), "order");
    spec.SetArg(Argument::Int("add_axis", 0));
    Move(node, spec, map_inputs, map_outputs);
  }

  void MoveSlice(Node* node) {
    OpSpec spec = node->spec;
    for (const char* name : {"starts", "ends"}) {
      const Argument* arg = node->spec.FindArg(name);
      if (node->inputs.size() != 1 || arg == nullptr || arg->ints.size() != kRank) return;
      std::vector<int64_t> moved(kRank);
      for (int axis = 0; axis < kRank; ++axis) moved[kMovedAxis[axis]] = arg->ints[axis];
      spec.SetArg(Argument::Ints(name, std::move(moved)));
    }
    Move(node, spec);
  }

  // The shape of rank 4 that a constant operand stands for, if there is one.
  static std::optional<Shape> AlignedShape(const Node& node, size_t i) {
    const Tensor* constant = node.inputs[i]->tensor();
    if (constant == nullptr || constant->quantization()) return std::nullopt;
    const int64_t last = kRank - constant->rank(), axis = ArgOf<int64_t>(node, "axis");
    const bool at_axis = ArgOf<bool>(node, "broadcast");
    const int64_t first = at_axis && axis != -1 ? axis : last;
    if ((at_axis && i == 0) || first < 0 || first > last) return std::nullopt;
    Shape shape{1, 1, 1, 1};
    std::ranges::copy(constant->shape(), &shape[static_cast<int>(first)]);
    return shape;
  }

  void MoveBroadcast(Node* node) {
    OpSpec spec = node->spec;
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const Value* operand = node->inputs[i];
      if (twins_.Has(operand) || IsReshapedToMap(*operand)) continue;
      const std::optional<Shape> shape = AlignedShape(*node, i);
      if (!shape) return;
      Tensor aligned = *operand->tensor();
      aligned.Reinterpret({aligned.dtype(), *shape});
      graph_.SetInput(node, i, graph_.AddConstant(operand->name, std::move(aligned)));
      spec = WithArg(spec, Argument::Int("axis", -1), "axis_str");
    }
    Move(node, spec, node->inputs.size());
  }

  // Joins a normalization by constants, the constant arithmetic after it and a Relu, as DenseNet
  // has before each convolution.
  bool MoveAffineChain(Node* node) {
    if (node->type() != "SpatialBN" && node->type() != "AffineChannel") return false;
    const int64_t channels = std::ssize(ConstantFloats(node->inputs[1]));
    if (channels == 0) return false;
    const auto affine_of = [&](const Node& reader, const Value* map) {
      return AffineOf(reader, {map, kRank, channels, Order::kNchw});
    };
    const auto is_finite = [](const std::optional<ChannelAffine>& affine) {
      return affine && std::ranges::all_of(affine->scale, [](float x) { return std::isfinite(x); });
    };
    std::optional<ChannelAffine> whole = affine_of(*node, node->inputs[0]);
    if (!is_finite(whole)) return false;
    OpSpec spec{.type = "AffineChannel", .args = {Argument::String("order", "NHWC")}};
    while (Node* reader = graph_.SoleReader(node->outputs[0])) {
      if (reader->type() == "Relu") {
        spec.type = "AffineChannelRelu";
        graph_.AbsorbReader(node, reader);
        break;
      }
      std::optional<ChannelAffine> next = affine_of(*reader, node->outputs[0]);
      if (!next) break;
      for (int64_t c = 0; c < channels; ++c) {
        next->shift[c] += whole->shift[c] * next->scale[c];
        next->scale[c] *= whole->scale[c];
      }
      if (!is_finite(next)) break;
      whole = std::move(next);
      graph_.AbsorbReader(node, reader);
    }
    const auto constant = [&](const char* suffix, const std::vector<float>& values) {
      return graph_.AddConstant(node->outputs[0]->name + suffix,
                                Tensor::From<float>(values, {channels}));
    };
    graph_.SetInputs(
        node, {node->inputs[0], constant("/scale", whole->scale), constant("/bias", whole->shift)});
    Move(node, spec);
    return true;
  }

  Graph& graph_;
  Twins twins_;
};

void KeepChannelsLast(Graph& graph) {
  ChannelsLast rule(graph);
  for (Node* node : graph.Nodes()) rule.Visit(node);
}
DOPPIO_REWRITE(Phase::kLayout, KeepChannelsLast);

}  // namespace
}  // namespace doppio
