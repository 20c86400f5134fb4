#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "doppio/detail/range.h"
#include "doppio/detail/tensor_type.h"

namespace doppio {

// In a TensorSpec's shape: a dimension that may vary between requests, or that is not known.
inline constexpr int64_t kFreeDim = -1;

// What is known about one input or output of a model before it runs.
struct TensorSpec {
  std::string name{};
  DType dtype = DType::kUndefined;    // kUndefined if it is not known.
  std::optional<Shape> shape{};       // Empty if the rank is not known.
  std::vector<DType> other_dtypes{};  // What an input may be instead, such as int32 for int64 ids.
  bool quantized = false;
  std::optional<Range> ids{};  // For an input that indexes tables: the rows that they all have.
  // The shape of the placeholder that the model's files hold for an input, if they have one.
  std::optional<Shape> example{};
};

// A model's inputs and outputs.
struct Signature {
  std::vector<TensorSpec> inputs{}, outputs{};
};

// "float[?, 3, 224, 224]", "int64 or int32[?], ids 0 to 9999" or "(type unknown)".
DOPPIO_API std::string ToString(const TensorSpec& spec);

}  // namespace doppio
