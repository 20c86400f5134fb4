#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "doppio/tensor.h"

// ONNX Runtime's C interface, in Doppio's terms. The library is loaded on first use, so that
// programs that do not use it neither need it nor wait for it.

namespace doppio::ort {

struct Release {
  void operator()(OrtValue* value) const;
  void operator()(OrtSession* session) const;
};
using ValuePointer = std::unique_ptr<OrtValue, Release>;

// A view of the tensor's memory.
ValuePointer Wrap(const Tensor& tensor);
// A tensor that owns the value.
Tensor Adopt(ValuePointer value, const Quantization& quantization);

// Any number of threads may run one model at once.
class Model {
 public:
  Model(const std::string& serialized, int threads, std::vector<std::string> inputs,
        std::vector<std::string> outputs);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  // Whether the model declares this input as int8.
  bool TakesInt8(size_t input) const;
  // `outputs` must be null, and the caller owns what is put there.
  void Run(std::span<const OrtValue* const> inputs, std::span<OrtValue*> outputs) const;

 private:
  std::unique_ptr<OrtSession, Release> session_;
  std::vector<std::string> inputs_, outputs_;
  std::vector<const char*> input_names_, output_names_;
};

}  // namespace doppio::ort
