#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "core/signature/infer_signature.h"

namespace doppio {

std::string ToString(const TensorSpec& spec) {
  std::string text;
  if (spec.dtype != DType::kUndefined) text = Text(spec.quantized ? "quantized " : "", spec.dtype);
  for (const DType dtype : spec.other_dtypes) text += Text(" or ", dtype);
  if (spec.shape) {
    std::vector<std::string> dims;
    for (const int64_t dim : *spec.shape) dims.push_back(dim < 0 ? "?" : Text(dim));
    text += Text('[', Join(dims), ']');
  } else {
    text += text.empty() ? "(type unknown)" : " (shape unknown)";
  }
  return spec.ids ? Text(text, ", ids ", spec.ids->begin, " to ", spec.ids->end - 1) : text;
}

void AddDeclaredOutputs(std::span<const TensorSpec> declared, std::vector<TensorSpec>& outputs) {
  for (const TensorSpec& stated : declared) {
    const auto output = std::ranges::find(outputs, stated.name, &TensorSpec::name);
    if (output == outputs.end()) continue;
    if (output->dtype == DType::kUndefined) output->dtype = stated.dtype;
    if (!output->shape) output->shape = stated.shape;
    if (!stated.shape || stated.shape->rank() != output->shape->rank()) continue;
    for (int axis = 0; axis < stated.shape->rank(); ++axis) {
      if ((*output->shape)[axis] < 0) (*output->shape)[axis] = (*stated.shape)[axis];
    }
  }
}

void CheckExpectedInputs(std::span<const std::string> inputs, std::span<const TensorSpec> expected,
                         std::span<const std::string> weights) {
  if (expected.empty()) return;
  std::vector<std::string> missing;
  for (const std::string& name : inputs) {
    if (std::ranges::count(expected, name, &TensorSpec::name) == 0) missing.push_back(name);
  }
  if (missing.empty()) return;
  constexpr size_t kMostShown = 8;
  std::vector<std::string> shown;
  for (size_t i = 0; i < missing.size() && i <= kMostShown; ++i) {
    shown.push_back(i < kMostShown ? Quoted(missing[i]) : "...");
  }
  FailAs(ErrorKind::kInvalidModel, "the net reads ", Join(shown), ", which ",
         missing.size() == 1 ? "is neither a weight nor an expected input"
                             : "are neither weights nor expected inputs",
         Suggestion(missing[0], weights));
}

}  // namespace doppio
