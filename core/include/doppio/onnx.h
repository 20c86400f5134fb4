#pragma once

#include <map>
#include <string>
#include <vector>

#include "doppio/predictor.h"

namespace doppio {

struct OnnxOptions {
  // Inputs that are not listed are taken to be float, of rank 2 or, if that does not fit, 4.
  std::map<std::string, TensorType> input_types{};
  std::vector<std::string> outputs{};  // As in PredictorOptions.
};

// The model as a serialized ONNX model of opset 17, in which the first dimension of each input is
// dynamic. Throws with a list of all the operators that have no ONNX form, or if this build has no
// ONNX.
DOPPIO_API std::string ExportOnnx(Model model, const OnnxOptions& options = {});

}  // namespace doppio
