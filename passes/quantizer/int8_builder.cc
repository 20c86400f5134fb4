#include "passes/quantizer/int8_builder.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "doppio/detail/range.h"

namespace doppio::quantizer {
namespace {

constexpr float kSmallestScale = 1e-20F;  // The product of two is still a normal double.

bool IsOneOf(const std::string& type, std::initializer_list<const char*> types) {
  return std::ranges::find(types, type) != types.end();
}

void SetQuantization(OpSpec& op, const Quantization& quantization) {
  op.SetArg(Argument::Float("Y_scale", quantization.scale()));
  op.SetArg(Argument::Int("Y_zero_point", quantization.zero_point()));
}

// Symmetric int8 codes with a scale for each index of axis 0. Each row is read as `channels` runs,
// and written with the channels last. A scale is large enough for its bias to fit 32 bits.
Tensor QuantizeWeights(const Tensor& w, const Shape& shape, int64_t channels, const Tensor* bias,
                       float input_scale) {
  const int64_t outputs = w.dim(0), width = w.size() / outputs, run = width / channels;
  std::vector<int8_t> codes(w.size());
  std::vector<float> scales;
  for (int64_t i = 0; i < outputs; ++i) {
    const std::span<const float> row = Range{i, i + 1}.Of(w.values<float>(), width);
    float scale = bias != nullptr ? std::abs(bias->values<float>()[i]) / input_scale / 1e9F : 0;
    for (const float value : row) {
      DOPPIO_CHECK(std::isfinite(value), "a weight is ", value);
      scale = std::max(scale, std::abs(value) / 127);
    }
    scale = scales.emplace_back(std::max(kSmallestScale, scale));
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t k = 0; k < run; ++k) {
        codes[i * width + k * channels + channel] =
            static_cast<int8_t>(std::lrint(row[channel * run + k] / scale));
      }
    }
  }
  return Tensor::From<int8_t>(
      codes, shape, Quantization::PerChannel(std::move(scales), std::vector<int32_t>(outputs), 0));
}

}  // namespace

std::optional<std::string> Int8Builder::Add(const OpSpec& op) {
  if (absorbed_.contains(&op)) return std::nullopt;
  if (!model_.IsSkipped(op)) {
    if (AddLookup(op)) return op.outputs[0];
    if (AddProduct(op)) return (ReluAfter(op) != nullptr ? *ReluAfter(op) : op).outputs[0];
    if (AddFollower(op)) return std::nullopt;
  }
  for (const std::string& name : op.inputs) NeedFloat(name);
  built_.net.ops.push_back(op);
  return std::nullopt;
}

Model Int8Builder::Finish(const std::vector<std::string>& inputs,
                          const std::vector<std::string>& outputs) && {
  for (const std::string& name : outputs) NeedFloat(name);
  NetSpec& net = built_.net;
  net.name = model_.net().name;
  net.type = model_.net().type;
  net.random_seed = model_.net().random_seed;
  net.external_outputs = outputs;
  std::set<std::string> known;
  const auto read = [&](const std::string& name) {
    if (!known.insert(name).second) return;
    net.external_inputs.push_back(name);
    if (model_.weights().contains(name)) built_.weights[name] = model_.weights().at(name);
  };
  for (OpSpec& op : net.ops) {
    std::ranges::for_each(op.inputs, read);
    known.insert(op.outputs.begin(), op.outputs.end());
  }
  std::ranges::for_each(outputs, read);
  for (const std::string& name : inputs) {
    if (!model_.weights().contains(name)) read(name);
  }
  std::ranges::stable_partition(net.external_inputs,
                                [&](const auto& name) { return !built_.weights.contains(name); });
  return std::move(built_);
}

bool Int8Builder::AddLookup(const OpSpec& op) {
  const bool pools =
      IsOneOf(op.type, {"SparseLengthsSum", "SparseLengthsWeightedSum", "SparseLengthsMean"});
  if (!pools && !(op.type == "Gather" && op.args.empty())) return false;
  const Tensor* const table = model_.FloatWeight(op.inputs[0]);
  if (table == nullptr || table->rank() != 2) return false;
  if (!pools && !observations_.contains(op.outputs[0])) return false;
  if (!pools && observations_.at(op.outputs[0]).shape.rank() != 2) return false;
  const int wanted = model_.options().embedding_bits;
  const int bits = pools && table->dim(1) * wanted % 8 == 0 ? wanted : 8;
  std::string& rows = tables_[{op.inputs[0], bits}];
  if (rows.empty()) {
    rows = names_.Fresh(Text(op.inputs[0], "_", bits, "bit"));
    built_.weights[rows] = model_.Evaluate(
        {Text("FloatToFused", bits, "BitRowwiseQuantized"), {op.inputs[0]}, {rows}});
  }
  for (const std::string& name : op.inputs) NeedFloat(name);
  OpSpec& lookup = built_.net.ops.emplace_back(op);
  lookup.type += Text("Fused", bits, "BitRowwise");
  lookup.inputs[0] = rows;
  return true;
}

bool Int8Builder::AddProduct(const OpSpec& op) {
  if (!IsOneOf(op.type, {"Conv", "ConvRelu", "FC"})) return false;
  const std::string& x = op.inputs[0];
  const Tensor* const w = model_.FloatWeight(op.inputs[1]);
  const Tensor* const bias = op.inputs.size() > 2 ? model_.FloatWeight(op.inputs[2]) : nullptr;
  if (w == nullptr || (op.inputs.size() > 2 && bias == nullptr) || !observations_.contains(x) ||
      !observations_.contains(op.outputs[0])) {
    return false;
  }
  OpSpec int8 = op;
  Shape shape = w->shape();
  bool transposed = false;
  int64_t channels = 1;
  if (op.type == "FC") {
    if (IntArg(op, "axis_w", 1) != 1) return false;
    // Rather than transpose feature maps back, put the weights' columns in their order.
    transposed = made_.contains(x) && made_.at(x).transposed && IntArg(op, "axis", 1) == 1;
    if (transposed) channels = observations_.at(x).shape[1];
    shape = {w->dim(0), w->size() / w->dim(0)};
  } else if (IsChannelsFirst(op)) {
    transposed = true;
    channels = shape[1];
    for (int i = 1; i + 1 < shape.rank(); ++i) std::swap(shape[i], shape[i + 1]);
    int8.SetArg(Argument::String("order", "NHWC"));
  }
  Twin input = TwinOf(x, transposed);
  int8.inputs[0] = input.name;
  int8.inputs[1] = names_.Fresh(op.inputs[1] + "_int8");
  built_.weights[int8.inputs[1]] =
      QuantizeWeights(*w, shape, channels, bias, input.quantization.scale());
  input.transposed = transposed && op.type != "FC";
  int8.engine.clear();
  AddInt8(std::move(int8), input, false);
  return true;
}

// An operator without weights is worth quantizing only if all its inputs come as codes.
bool Int8Builder::AddFollower(const OpSpec& op) {
  const bool is_pool = IsOneOf(op.type, {"MaxPool", "AveragePool"});
  if (!is_pool && !IsOneOf(op.type, {"Relu", "Sum", "Add", "Concat"})) return false;
  if (!made_.contains(op.inputs[0]) || !observations_.contains(op.outputs[0])) return false;
  const Twin first = made_.at(op.inputs[0]);
  const Shape& shape = observations_.at(op.outputs[0]).shape;
  OpSpec int8{.type = op.type, .outputs = {op.outputs[0]}, .name = op.name};
  for (const std::string& name : op.inputs) {
    if (!made_.contains(name) || made_.at(name).transposed != first.transposed) return false;
    if (!is_pool && op.type != "Concat" && observations_.at(name).shape != shape) return false;
    int8.inputs.push_back(made_.at(name).name);
  }
  if (is_pool) {
    if (IsChannelsFirst(op) != first.transposed) return false;
    int8.args = op.args;
    int8.SetArg(Argument::String("order", "NHWC"));
    // Only this engine leaves the padding out of the mean, as the float operator does.
    if (op.type == "AveragePool" && IntArg(op, "count_include_pad", 0) == 0)
      int8.engine = "DNNLOWP";
  } else if (op.type == "Concat") {
    if (IntArg(op, "add_axis", 0) != 0 || (op.outputs.size() > 1 && model_.IsUsed(op.outputs[1]))) {
      return false;
    }
    int axis = shape.Axis(IntArg(op, "axis", IsChannelsFirst(op) ? 1 : 3));
    if (first.transposed && axis > 0) axis = axis == 1 ? shape.rank() - 1 : axis - 1;
    int8.SetArg(Argument::Int("axis", axis));
  }
  AddInt8(std::move(int8), first, IsOneOf(op.type, {"Relu", "MaxPool"}));
  return true;
}

// `op` has its inputs' twins, and still its float type and output.
void Int8Builder::AddInt8(OpSpec op, const Twin& input, bool keeps_quantization) {
  std::string output = op.outputs[0];
  if (const OpSpec* const relu = ReluAfter(op)) {
    absorbed_.insert(relu);
    output = relu->outputs[0];
    op.type += "Relu";
  }
  const Twin twin{names_.Fresh(output + "_int8"),
                  keeps_quantization ? input.quantization : Calibrated(output), input.transposed};
  op.type = "Int8" + op.type;
  op.outputs = {twin.name};
  SetQuantization(op, twin.quantization);
  built_.net.ops.push_back(std::move(op));
  made_[output] = twins_[{output, twin.transposed}] = twin;
}

const OpSpec* Int8Builder::ReluAfter(const OpSpec& op) const {
  const OpSpec* const reader = model_.SoleReader(op.outputs[0]);
  const bool absorbs = IsOneOf(op.type, {"Conv", "FC", "Sum", "Add"}) && reader != nullptr &&
                       reader->type == "Relu" && observations_.contains(reader->outputs[0]);
  return absorbs ? reader : nullptr;
}

const Int8Builder::Twin& Int8Builder::TwinOf(const std::string& name, bool transposed) {
  Twin& twin = twins_[{name, transposed}];
  if (!twin.name.empty()) return twin;
  NeedFloat(name);
  std::string source = name;
  if (transposed) {
    source = names_.Fresh(name + "_nhwc");
    built_.net.ops.push_back({"NCHW2NHWC", {name}, {source}});
  }
  twin = {names_.Fresh(name + "_int8"), Calibrated(name), transposed};
  built_.net.ops.push_back({"Int8Quantize", {source}, {twin.name}});
  SetQuantization(built_.net.ops.back(), twin.quantization);
  return twin;
}

void Int8Builder::NeedFloat(const std::string& name) {
  if (!made_.contains(name) || !dequantized_.insert(name).second) return;
  const Twin& twin = made_.at(name);
  const std::string floats = twin.transposed ? names_.Fresh(name + "_nhwc") : name;
  built_.net.ops.push_back({"Int8Dequantize", {twin.name}, {floats}});
  if (twin.transposed) built_.net.ops.push_back({"NHWC2NCHW", {floats}, {name}});
}

Quantization Int8Builder::Calibrated(const std::string& name) const {
  const Observation& seen = observations_.at(name);
  DOPPIO_CHECK(std::isfinite(seen.low) && std::isfinite(seen.high), "the samples give ",
               Quoted(name), " values that are not finite");
  const float scale = seen.high > seen.low ? seen.high / 255 - seen.low / 255 : 1;
  const float usable = std::max(scale, kSmallestScale);
  return Quantization::PerTensor(usable, static_cast<int32_t>(std::lrint(-seen.low / usable)));
}

}  // namespace doppio::quantizer
