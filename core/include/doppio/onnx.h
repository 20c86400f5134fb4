#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "doppio/predictor.h"

namespace doppio {

struct OnnxOptions {
  // An input that is not listed has the type that the model declares. Failing that it is taken to
  // be float, of rank 2 or, if that does not fit, 4.
  std::map<std::string, TensorType> input_types{};
  std::vector<std::string> outputs{};  // As in PredictorOptions.
  // Writes all quantized weights as int8. That is faster in most runtimes, but ONNX Runtime's sums
  // can then saturate on x86 processors without VNNI.
  bool int8_weights = false;
  // Rounds quantizers and Int8 products bit for bit as Doppio does. The products of Caffe2's
  // default engine then run in floating point. By default it does so for a net that selects boxes,
  // where one step can add or remove a detection.
  std::optional<bool> exact_rounding{};
};

// The model as a serialized ONNX model of opset 17, in which the first dimension of each listed
// input is dynamic. Throws with a list of all the operators that have no ONNX form, or if this
// build has no ONNX.
DOPPIO_API std::string ExportOnnx(Model model, const OnnxOptions& options = {});

}  // namespace doppio
