#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "doppio/detail/range.h"
#include "doppio/detail/tensor_type.h"

namespace doppio::io {

// What the value of one record of a minidb says, with its elements left in the file.
struct MinidbRecord {
  enum class Kind : uint8_t { kNothing, kString, kTensor };

  Kind kind = Kind::kNothing;
  std::string_view content{};  // A string, or all the fields of a TensorProto or QTensorProto.
  TensorType type{};
  int64_t data_format = 0;
  std::optional<Range> segment{};  // The elements that it holds, unless those are all.
};

// Throws for a malformed BlobProto, and for a kind of blob that cannot be loaded.
MinidbRecord ParseMinidbRecord(std::string_view value);

}  // namespace doppio::io
