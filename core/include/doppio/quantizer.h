#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "doppio/predictor.h"

// Turning a float model into one with 8-bit products and fused embedding rows, and measuring what
// that gains and loses. It comes with the operator family `quantizer`. docs/quantizer.md has the
// methods. A sample is the inputs of one request; tensors that the net does not read are ignored.

namespace doppio {

// How the range of an activation is chosen from the samples.
enum class Calibration : uint8_t {
  kRobust,  // Leaves out outliers, and minimises the squared error of the other values.
  kMinMax,  // From the least value to the greatest.
};

struct QuantizerOptions {
  int embedding_bits = 8;  // 8, 4 or 2. A table whose rows would not fill whole bytes gets more.
  // Operators that stay in float, each by its name, by that of its first output, or by its type.
  std::vector<std::string> skip{};
  // By default the net's external outputs or, without any, the final values that nothing reads.
  std::vector<std::string> outputs{};
  WorkspaceOptions workspace{};
  // Told after each step how many of all steps are done. It may throw, to cancel.
  std::function<void(size_t done, size_t total)> progress{};
  Calibration calibration = Calibration::kRobust;
  // The budget for each output's Deviation::error on the samples. The most harmful layers stay in
  // float until it is met, and what is left of it buys fewer bits for tables. Without it, layers
  // are held to kDefaultMaxError, and tables keep their bits. Infinity turns the budget off.
  std::optional<double> max_error{};
  std::map<std::string, int> table_bits{};  // By the name of the table: 8, 4 or 2.
  // Also quantizes the layers that are not expected to get faster, to make the weights smaller.
  bool even_if_slower = false;
};

inline constexpr double kDefaultMaxError = 0.1;

// How far quantized results are from the float ones, over all their values.
struct Deviation {
  std::string name;
  double cosine = 1;
  double relative = 0;  // The norm of the difference, over the norm of the float results.
  double largest = 0;   // The largest absolute difference.
  // The RMS difference, over the standard deviation of the float results. For an output of int32,
  // int64 or bool, the square root of the share of its values that differ.
  double error = 0;
  int64_t other_shapes = 0;  // Requests that are left out, since the two shapes differ.
};

// What became of an operator with weights.
struct OperatorReport {
  // The values that the samples gave the operator's input.
  struct InputRange {
    float least = 0, greatest = 0;
    float low = 0, high = 0;        // What the codes cover.
    std::vector<int64_t> counts{};  // In equal bins from `least` to `greatest`.
  };

  std::string name, type;  // The name is one that `skip` takes.
  std::string form;        // "float", "int8", "int8, dynamic", or as in "4-bit rows".
  std::string reason{};    // Why it stayed in float, or why its ranges are chosen at run time.
  double error = 0;        // The largest Deviation::error of an output, if only it is quantized.
  double share = 0;        // Its part of the outputs' squared error; 0 if it stayed in float.
  std::optional<InputRange> range{};
};

struct QuantizedModel {
  Model model;  // It takes the float model's inputs, and gives its outputs as floats.
  int64_t bytes_before = 0, bytes_after = 0;  // Of the weights that the nets read.
  // For each quantized layer, what the outputs lose if it alone is quantized; the worst first. The
  // names are those that `skip` takes.
  std::vector<Deviation> layers;
  std::vector<OperatorReport> operators{};  // In the order of the net.
};

// Quantizes the products and embedding tables of `model` wherever that pays and keeps the accuracy.
// The result is the same on every call. Throws for a net that loads blobs by unknown names, and for
// samples that give a product values that are not finite.
DOPPIO_API QuantizedModel QuantizeModel(const Model& model, std::span<const TensorMap> samples,
                                        const QuantizerOptions& options = {});

// Runs both on every sample, and compares each float output of `reference`.
DOPPIO_API std::vector<Deviation> CompareOutputs(const Predictor& reference, const Predictor& other,
                                                 std::span<const TensorMap> samples);

// One output of the two models. A list of scores is a row of the output, or the channels of a pixel
// from rank 4 on. If that is one value, it is all the values of a request, or else of all requests.
struct OutputReport {
  Deviation deviation;
  // The shares of the lists whose best score, or of the ids whose value, is the same.
  double agreement = 1;
  double rank_correlation = 1;             // Spearman's, as a mean over the lists.
  double ties_before = 0, ties_after = 0;  // The shares of scores that repeat one in their list.
  double worst_column = 0;  // The largest Deviation::relative of one class, channel or column.
};

// How well both models predict the labels: "accuracy" or, for one score per label, "auc".
struct TaskMetric {
  std::string name, output;
  double before = 0, after = 0;
};

struct ReportOptions {
  // The tensor of each request that holds its labels, if any: classes, or 0 and 1. They are
  // compared with the first output that has a row or a score for each.
  std::string labels{};
  bool held_out = false;  // Whether the requests are others than the samples.
  WorkspaceOptions workspace{};
  std::function<void(size_t done, size_t total)> progress{};
};

struct DOPPIO_API QuantizationReport {
  std::string net;
  int64_t requests = 0;
  bool held_out = false;
  int64_t bytes_before = 0, bytes_after = 0;
  double median_us_before = 0, median_us_after = 0;  // Of the first request.
  std::vector<OutputReport> outputs{};
  std::optional<TaskMetric> metric{};
  std::vector<Deviation> layers{};
  std::vector<OperatorReport> operators{};

  std::string ToText() const;
  std::string ToJson() const;
  std::string ToHtml() const;  // One page that loads nothing else.
};

// Runs both models on the requests, and times them for up to a second.
DOPPIO_API QuantizationReport ReportQuantization(const Model& model,
                                                 const QuantizedModel& quantized,
                                                 std::span<const TensorMap> requests,
                                                 const ReportOptions& options = {});

}  // namespace doppio
