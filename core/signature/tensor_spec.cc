#include <string>
#include <vector>

#include "doppio/signature.h"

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

}  // namespace doppio
