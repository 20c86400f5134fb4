#include "doppio/quantizer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "passes/quantizer/int8_builder.h"

namespace doppio {
namespace {

using quantizer::FloatModel;
using quantizer::Int8Builder;
using quantizer::Observations;

// Sums from which a Deviation follows.
class Comparison {
 public:
  void Add(const std::string& name, const Tensor& reference, const Tensor& other) {
    DOPPIO_CHECK(reference.type() == other.type(), "cannot compare ", Quoted(name), ": it is ",
                 reference.type(), " in one model and ", other.type(), " in the other");
    const float* next = other.values<float>().data();
    for (const double a : reference.values<float>()) {
      const double b = *next++;
      aa_ += a * a;
      ab_ += a * b;
      bb_ += b * b;
      differences_ += (a - b) * (a - b);
      largest_ = std::max(largest_, std::abs(a - b));
    }
  }

  Deviation Result(const std::string& name) const {
    if (differences_ == 0) return {name};
    const double norms = std::sqrt(aa_ * bb_);
    return {name, norms > 0 ? ab_ / norms : 0, aa_ > 0 ? std::sqrt(differences_ / aa_) : 1,
            largest_};
  }

 private:
  double aa_ = 0, ab_ = 0, bb_ = 0, differences_ = 0, largest_ = 0;
};

void Observe(const std::string& name, const Tensor& tensor, Observations& observations) {
  if (tensor.dtype() != DType::kFloat) return;
  quantizer::Observation& seen = observations[name];
  seen.shape = tensor.shape();
  float low = seen.low, high = seen.high;
  for (const float value : tensor.values<float>()) {
    low = std::min(low, value);
    high = std::isnan(value) ? std::numeric_limits<float>::infinity() : std::max(high, value);
  }
  seen.low = low;
  seen.high = high;
}

// The bytes of those weights that the net reads.
int64_t WeightBytes(const Model& model) {
  std::set<std::string> counted;
  size_t bytes = 0;
  for (const OpSpec& op : model.net.ops) {
    for (const std::string& name : op.inputs) {
      const auto weight = model.weights.find(name);
      if (weight == model.weights.end() || !weight->second.is_tensor()) continue;
      if (!counted.insert(name).second) continue;
      const Tensor& tensor = weight->second.tensor();
      bytes += tensor.bytes().size();
      if (tensor.quantization()) bytes += 2 * tensor.quantization().scales().size_bytes();
    }
  }
  return static_cast<int64_t>(bytes);
}

// Quantizes one operator alone, and runs it on the float model's blobs.
Deviation LossOf(const FloatModel& model, const Observations& observations, const OpSpec& op,
                 const Workspace& floats) {
  Int8Builder builder(model, observations);
  const std::string output = builder.Add(op).value();
  Model layer = std::move(builder).Finish({}, {output});
  Workspace workspace = floats.NewChild();
  Net(std::move(layer.net), {.fetch = std::vector{output},
                             .constants = std::move(layer.weights),
                             .pool = model.options().workspace.pool})
      .Run(workspace);
  Comparison comparison;
  comparison.Add(output, floats.Fetch(output), workspace.Fetch(output));
  return comparison.Result(op.name);
}

}  // namespace

QuantizedModel QuantizeModel(const Model& model, std::span<const TensorMap> samples,
                             const QuantizerOptions& options) {
  const int bits = options.embedding_bits;
  DOPPIO_CHECK(bits == 8 || bits == 4 || bits == 2, "embedding_bits must be 8, 4 or 2 but is ",
               bits);
  DOPPIO_CHECK(!samples.empty(), "calibration needs at least one sample");
  const FloatModel floats(model, options);
  const std::vector<OpSpec>& ops = floats.net().ops;
  size_t done = 0;
  const auto step = [&] {
    if (options.progress) options.progress(++done, samples.size() + ops.size());
  };

  // Backwards, so that the workspace is left with the first sample's blobs.
  const Net net(floats.net(), {.constants = floats.weights(), .pool = options.workspace.pool});
  Workspace workspace(options.workspace);
  Observations observations;
  for (size_t i = samples.size(); i-- > 0; step()) {
    for (const std::string& name : net.inputs()) {
      DOPPIO_CHECK(samples[i].contains(name), "sample ", i + 1, " lacks the input ", Quoted(name));
      workspace.Feed(name, samples[i].at(name));
    }
    net.Run(workspace);
    for (const std::string& name : workspace.Blobs()) {
      const Blob& blob = workspace.GetBlob(name);
      if (blob.is_tensor()) Observe(name, blob.tensor(), observations);
    }
  }

  QuantizedModel result;
  Int8Builder builder(floats, observations);
  for (const OpSpec& op : ops) {
    try {
      if (builder.Add(op)) result.layers.push_back(LossOf(floats, observations, op, workspace));
    } catch (const Error& error) {
      Fail("cannot quantize ", op.type, " ", Quoted(op.name), ": ", error.what());
    }
    step();
  }
  std::ranges::stable_sort(result.layers, std::greater(), &Deviation::relative);
  result.model =
      std::move(builder).Finish(floats.net().external_inputs, floats.net().external_outputs);
  result.bytes_before = WeightBytes(model);
  result.bytes_after = WeightBytes(result.model);
  return result;
}

std::vector<Deviation> CompareOutputs(const Predictor& reference, const Predictor& other,
                                      std::span<const TensorMap> samples) {
  std::map<std::string, Comparison> comparisons;
  for (const TensorMap& sample : samples) {
    const TensorMap results = other.Run(sample);
    for (const auto& [name, tensor] : reference.Run(sample)) {
      if (tensor.dtype() != DType::kFloat) continue;
      DOPPIO_CHECK(results.contains(name), "only one of the models gives ", Quoted(name));
      comparisons[name].Add(name, tensor, results.at(name));
    }
  }
  std::vector<Deviation> deviations;
  for (const auto& [name, comparison] : comparisons) deviations.push_back(comparison.Result(name));
  return deviations;
}

}  // namespace doppio
