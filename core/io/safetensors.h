#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/io/conversion.h"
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
  std::string unreadable{};     // The name of its dtype, if Doppio has no such type.
};

// To and from the JSON of the header. Neither checks the offsets. The parser's `others` may be
// null.
std::vector<SafetensorsEntry> ParseSafetensorsHeader(std::string_view text, Metadata* others);
std::string FormatSafetensorsHeader(const std::vector<SafetensorsEntry>& entries,
                                    const Metadata& others);

BlobMap ParseSafetensors(Input content, const ReadOptions& options, Metadata* metadata = nullptr);

}  // namespace doppio::io
