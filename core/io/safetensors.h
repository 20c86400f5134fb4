#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/io/file.h"
#include "doppio/tensor_file.h"

namespace doppio::io {

// What the header of a safetensors file says of one tensor.
struct SafetensorsEntry {
  std::string name;
  TensorType type;
  bool bfloat16 = false;        // Stored as that, and read as float.
  uint64_t begin = 0, end = 0;  // In the bytes that follow the header.
  std::string checksum{};       // Empty if there is none.
};

// To and from the JSON of the header. Neither looks at whether the offsets make sense.
std::vector<SafetensorsEntry> ParseSafetensorsHeader(std::string_view text);
std::string FormatSafetensorsHeader(const std::vector<SafetensorsEntry>& entries);

BlobMap ParseSafetensors(const Input& input, const ReadOptions& options);

}  // namespace doppio::io
