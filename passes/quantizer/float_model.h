#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "doppio/quantizer.h"

namespace doppio::quantizer {

// The argument's integer, or `fallback` if the operator does not have it.
int64_t IntArg(const OpSpec& op, std::string_view name, int64_t fallback);
bool IsChannelsFirst(const OpSpec& op);

// Gives out blob names that differ from each other and from those that it is told of.
class Names {
 public:
  // Also avoids the names of `outer`, which must outlive this.
  explicit Names(const Names* outer = nullptr) : outer_(outer) {}

  void Reserve(const std::string& name) { taken_.insert(name); }
  std::string Fresh(const std::string& wish);

 private:
  bool IsTaken(const std::string& name) const {
    return taken_.contains(name) || (outer_ != nullptr && outer_->IsTaken(name));
  }

  const Names* outer_;
  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
};

// A float model in which every blob is written once, and normalisation is part of the convolutions.
// Operators that had no name bear that of their first output in the user's net.
class FloatModel {
 public:
  FloatModel(const Model& model, const QuantizerOptions& options);

  const NetSpec& net() const { return net_; }
  const BlobMap& weights() const { return weights_; }
  const Names& names() const { return names_; }
  const QuantizerOptions& options() const { return options_; }

  // Null unless the blob is a constant tensor of floats that is not empty.
  const Tensor* FloatWeight(const std::string& name) const;
  // Null unless one operator reads the blob, once, and it is no output of the net.
  const OpSpec* SoleReader(const std::string& name) const;
  bool IsUsed(const std::string& name) const { return readers_.contains(name); }
  bool IsSkipped(const OpSpec& op) const { return skipped_.contains(op.name); }

  // Runs one operator with one output on the weights and on `inputs`.
  Tensor Evaluate(const OpSpec& op, const TensorMap& inputs = {}) const;

 private:
  void NameOperators();
  void RenameVersions();
  void ListReaders();
  bool FoldReader(OpSpec& conv);

  const QuantizerOptions& options_;
  NetSpec net_;
  BlobMap weights_;
  Names names_;
  std::set<std::string> skipped_;
  std::multimap<std::string, OpSpec*> readers_;  // Null stands for the net's caller.
};

}  // namespace doppio::quantizer
