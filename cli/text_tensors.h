#pragma once

#include <string>

#include "doppio/detail/blob_map.h"

// Vectors of strings as text files, with one string on each line.

namespace doppio::tools {

bool IsTextPath(const std::string& path);

// Lines end in LF or CRLF, the last one perhaps in neither. A UTF-8 byte order mark is dropped.
Tensor ReadLines(const std::string& path);

// Throws unless there is one blob, of strings that hold no line end. Its shape is not kept.
void WriteLines(const std::string& path, const BlobMap& blobs);

}  // namespace doppio::tools
