#pragma once

#include <cstdint>
#include <optional>

#include "core/io/input.h"
#include "doppio/detail/range.h"
#include "doppio/detail/tensor_type.h"

namespace doppio::io {

// The value of one record of a minidb, parsed but for its elements.
struct MinidbRecord {
  enum class Kind : uint8_t { kNothing, kString, kTensor, kIndex, kUnreadable };

  Kind kind = Kind::kNothing;
  Input tensor{};  // All the fields of a TensorProto or a QTensorProto.
  // A string, an index's "MAX_ELEMENTS FROZEN", or the name of an unreadable type.
  Input content{};
  TensorType type{};
  int64_t data_format = 0;
  std::optional<Range> segment{};  // The elements that it holds. Unset for the whole tensor.
};

// Throws for a malformed BlobProto.
MinidbRecord ParseMinidbRecord(Input value);

}  // namespace doppio::io
