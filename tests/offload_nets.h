#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "doppio/doppio.h"
#include "doppio/testing/op_tester.h"

// What the tests of backends and of the ONNX exporter share.

namespace doppio {

inline Argument Int(const char* name, int64_t value) { return Argument::Int(name, value); }
inline Argument Real(const char* name, float value) { return Argument::Float(name, value); }
inline Argument Str(const char* name, std::string value) {
  return Argument::String(name, std::move(value));
}
inline Argument Ints(const char* name, std::vector<int64_t> values) {
  return Argument::Ints(name, std::move(values));
}
inline Argument Names(const char* name, std::vector<std::string> values) {
  return Argument::Strings(name, std::move(values));
}

inline Tensor Floats(const Shape& shape, double low = -1, double high = 1) {
  return RandomTensor({DType::kFloat, shape}, low, high, static_cast<uint64_t>(shape.size()));
}
inline Tensor Codes(const Shape& shape, float scale, int32_t zero_point) {
  return RandomTensor({DType::kUint8, shape, Quantization::PerTensor(scale, zero_point)}, 0, 255,
                      static_cast<uint64_t>(shape.size() + zero_point));
}

inline Model ModelOf(std::vector<OpSpec> ops, BlobMap weights = {}) {
  return {{.ops = std::move(ops)}, std::move(weights)};
}

inline void ExpectAllNear(const TensorMap& got, const TensorMap& want, Tolerance tolerance = {}) {
  ASSERT_EQ(got.size(), want.size());
  for (const auto& [name, tensor] : want) {
    SCOPED_TRACE(name);
    ExpectNear(got.at(name), tensor, tolerance);
  }
}

// Expects the results that Doppio gives alone, twice over, from a net of `steps` steps.
inline void ExpectSameWhenOffloaded(const Model& model, const TensorMap& inputs,
                                    const OffloadOptions& backend, size_t steps,
                                    Tolerance tolerance = {}) {
  const TensorMap want = Predictor(model).Run(inputs);
  const Predictor offloaded(model, {.backend = backend});
  EXPECT_EQ(offloaded.net().step_count(), steps);
  for (int run = 0; run < 2; ++run) ExpectAllNear(offloaded.Run(inputs), want, tolerance);
}

}  // namespace doppio
