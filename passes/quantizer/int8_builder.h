#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "passes/quantizer/float_model.h"

namespace doppio::quantizer {

// What the samples showed of a float blob. The range includes 0.
struct Observation {
  Shape shape;
  float low = 0, high = 0;
};
using Observations = std::map<std::string, Observation>;

// Builds a quantized model from a float one's operators, given in order. A float blob may have a
// twin that holds its codes; conversions between the two appear where an operator needs them.
class Int8Builder {
 public:
  Int8Builder(const FloatModel& model, const Observations& observations)
      : model_(model), observations_(observations), names_(&model.names()) {}

  // If the operator's weights are now quantized, returns the blob that holds its result, which may
  // be that of a Relu after it.
  std::optional<std::string> Add(const OpSpec& op);
  // The model that gives `outputs` as floats. Requests may go on giving it those of `inputs` that
  // are no weights, even if nothing reads them.
  Model Finish(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) &&;

 private:
  struct Twin {
    std::string name;
    Quantization quantization;
    bool transposed = false;  // From channels first to channels last.
  };

  bool AddProduct(const OpSpec& op);
  bool AddLookup(const OpSpec& op);
  bool AddFollower(const OpSpec& op);
  void AddInt8(OpSpec op, const Twin& input, bool keeps_quantization);

  const Twin& TwinOf(const std::string& name, bool transposed);
  void NeedFloat(const std::string& name);
  const OpSpec* ReluAfter(const OpSpec& op) const;
  Quantization Calibrated(const std::string& name) const;

  const FloatModel& model_;
  const Observations& observations_;
  Names names_;
  Model built_;
  std::map<std::pair<std::string, bool>, Twin> twins_;  // By float blob and `transposed`.
  std::map<std::string, Twin> made_;                    // The twins that Int8 operators write.
  std::set<std::string> dequantized_;
  std::map<std::pair<std::string, int>, std::string> tables_;  // By float table and bits.
  std::set<const OpSpec*> absorbed_;
};

}  // namespace doppio::quantizer
