#include "passes/quantizer/float_model.h"

#include <algorithm>
#include <utility>

#include "doppio/detail/declaration.h"
#include "doppio/detail/range.h"
#include "doppio/graph.h"

namespace doppio::quantizer {
namespace {

// Whether the operator multiplies and shifts each channel of a convolution's result by constants.
bool IsAffinePerChannel(const FloatModel& model, const OpSpec& op, const OpSpec& conv) {
  const Tensor& w = *model.FloatWeight(conv.inputs[1]);
  const auto is_per_channel = [&](const std::string& name) {
    const Tensor* const constant = model.FloatWeight(name);
    return constant != nullptr && constant->shape() == Shape{w.dim(0)};
  };
  if (op.inputs.size() < 2 || op.outputs.size() != 1 ||
      !std::all_of(op.inputs.begin() + 1, op.inputs.end(), is_per_channel)) {
    return false;
  }
  if (op.type == "Mul" || op.type == "Add") {
    return IntArg(op, "broadcast", 0) == 1 &&
           IntArg(op, "axis", w.rank() - 1) == (IsChannelsFirst(conv) ? 1 : w.rank() - 1) &&
           op.FindArg("axis_str") == nullptr;
  }
  return (op.type == "AffineChannel" ||
          (op.type == "SpatialBN" && IntArg(op, "is_test", 0) == 1)) &&
         IsChannelsFirst(op) == IsChannelsFirst(conv);
}

}  // namespace

int64_t IntArg(const OpSpec& op, std::string_view name, int64_t fallback) {
  const Argument* const arg = op.FindArg(name);
  if (arg == nullptr) return fallback;
  int64_t value = 0;
  CodecFor<int64_t>()->read(*arg, &value);
  return value;
}

bool IsChannelsFirst(const OpSpec& op) {
  const Argument* const order = op.FindArg("order");
  return order == nullptr || order->s != "NHWC";
}

std::string Names::Fresh(const std::string& wish) {
  std::string name = wish;
  while (IsTaken(name)) name = Text(wish, "_", ++repeats_[wish]);
  Reserve(name);
  return name;
}

FloatModel::FloatModel(const Model& model, const QuantizerOptions& options)
    : options_(options), net_(model.net), weights_(model.weights) {
  net_.external_outputs = options.outputs.empty() ? DefaultOutputs(net_) : options.outputs;
  const Graph graph(net_, {.fetch = net_.external_outputs, .constants = weights_});
  for (const Node* node : graph.Nodes()) {
    DOPPIO_CHECK((node->traits & (kNestedNets | kUnlistedBlobs | kAlias)) == 0,
                 graph.Describe(*node),
                 ": nets with nested nets, aliases or unlisted blobs cannot be quantized");
  }
  for (const auto& [name, blob] : weights_) names_.Reserve(name);
  for (const Value* value : graph.Values()) names_.Reserve(value->name);
  NameOperators();
  RenameVersions();
  ListReaders();
  for (OpSpec& op : net_.ops) {
    while (op.type == "Conv" && FoldReader(op)) continue;
  }
  std::erase_if(net_.ops, [](const OpSpec& op) { return op.type.empty(); });
  ListReaders();
}

void FloatModel::NameOperators() {
  std::vector<std::string> known;
  for (OpSpec& op : net_.ops) {
    if (op.outputs.empty()) continue;
    if (op.name.empty()) op.name = op.outputs[0];
    for (const std::string& name : {op.name, op.outputs[0]}) {
      known.push_back(name);
      if (std::ranges::count(options_.skip, name) > 0) skipped_.insert(op.name);
    }
  }
  for (const std::string& name : options_.skip) {
    DOPPIO_CHECK(std::ranges::count(known, name) > 0, "there is no operator ", Quoted(name),
                 " to skip", Suggestion(name, known));
  }
}

// A blob's last version keeps the name, unless its value from before the run has it.
void FloatModel::RenameVersions() {
  std::map<std::string, int> writes_left;
  std::set<std::string> entries;
  for (const OpSpec& op : net_.ops) {
    for (const std::string& name : op.inputs) {
      if (!writes_left.contains(name)) entries.insert(name);
    }
    for (const std::string& name : op.outputs) ++writes_left[name];
  }
  std::map<std::string, std::string> current;
  const auto follow = [&](std::string& name) {
    if (const auto version = current.find(name); version != current.end()) name = version->second;
  };
  for (OpSpec& op : net_.ops) {
    std::ranges::for_each(op.inputs, follow);
    op.control_inputs.clear();  // They order writes to reused names, and those are gone.
    for (std::string& name : op.outputs) {
      const bool keeps_name = --writes_left[name] == 0 && !entries.contains(name);
      name = current[name] = keeps_name ? name : names_.Fresh(name);
      weights_.erase(name);
    }
  }
  for (const std::string& name : net_.external_outputs) {
    DOPPIO_CHECK(!entries.contains(name) || !current.contains(name), "the output ", Quoted(name),
                 " overwrites an input or a weight, and so the net cannot be quantized");
  }
}

void FloatModel::ListReaders() {
  readers_.clear();
  for (OpSpec& op : net_.ops) {
    for (const std::string& name : op.inputs) readers_.emplace(name, &op);
  }
  for (const std::string& name : net_.external_outputs) readers_.emplace(name, nullptr);
}

const Tensor* FloatModel::FloatWeight(const std::string& name) const {
  const auto found = weights_.find(name);
  if (found == weights_.end() || !found->second.is_tensor()) return nullptr;
  const Tensor& tensor = found->second.tensor();
  return tensor.dtype() == DType::kFloat && tensor.size() > 0 ? &tensor : nullptr;
}

const OpSpec* FloatModel::SoleReader(const std::string& name) const {
  return readers_.count(name) == 1 ? readers_.find(name)->second : nullptr;
}

Tensor FloatModel::Evaluate(const OpSpec& op, const TensorMap& inputs) const {
  Workspace workspace(options_.workspace);
  for (const std::string& name : op.inputs) {
    workspace.Feed(name, inputs.contains(name) ? inputs.at(name) : weights_.at(name).tensor());
  }
  workspace.RunOperatorOnce(op);
  return workspace.Fetch(op.outputs[0]);
}

// Whatever its formula, the reader shows its shift and its slope in what it makes of two inputs.
bool FloatModel::FoldReader(OpSpec& conv) {
  const OpSpec* const reader = SoleReader(conv.outputs[0]);
  const Tensor* const given = FloatWeight(conv.inputs[1]);
  if (reader == nullptr || given == nullptr || given->rank() < 3 ||
      !IsAffinePerChannel(*this, *reader, conv)) {
    return false;
  }
  const int64_t channels = given->dim(0);
  const Tensor* const bias = conv.inputs.size() > 2 ? FloatWeight(conv.inputs[2]) : nullptr;
  if (conv.inputs.size() > 2 && (bias == nullptr || bias->size() != channels)) return false;

  Shape pixel;
  for (int i = 0; i < given->rank(); ++i) pixel.Append(1);
  pixel[IsChannelsFirst(conv) ? 1 : pixel.rank() - 1] = channels;
  const auto apply = [&](const std::vector<float>& values) {
    return Evaluate(*reader, {{conv.outputs[0], Tensor::From<float>(values, pixel)}});
  };
  constexpr float kFar = 1 << 20;  // So far that the shift does not blur the slope.
  std::vector<float> biases(channels);
  const Tensor at_zero = apply(biases), at_far = apply(std::vector(channels, kFar));
  if (bias != nullptr) std::ranges::copy(bias->values<float>(), biases.begin());
  Tensor folded_bias = apply(biases);
  folded_bias.Reinterpret({DType::kFloat, {channels}});

  Tensor w = *given;
  const std::span<float> values = w.mutable_values<float>();
  for (int64_t i = 0; i < channels; ++i) {
    const float slope = (at_far.values<float>()[i] - at_zero.values<float>()[i]) / kFar;
    for (float& value : Range{i, i + 1}.Of(values, w.size() / channels)) value *= slope;
  }
  conv.inputs = {conv.inputs[0], names_.Fresh(conv.inputs[1] + "_folded"),
                 names_.Fresh(conv.inputs[1] + "_bias")};
  weights_[conv.inputs[1]] = std::move(w);
  weights_[conv.inputs[2]] = std::move(folded_bias);
  OpSpec& folded = *readers_.find(conv.outputs[0])->second;
  conv.outputs = folded.outputs;
  folded.type.clear();
  return true;
}

}  // namespace doppio::quantizer
