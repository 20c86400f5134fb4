#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "doppio/detail/blob_map.h"

namespace doppio {

// Floats match if |got - expected| <= atol + rtol * |expected|, or if both are NaN. Quantized
// integers may be max_quant_step apart. All else must be equal, types included.
struct CompareOptions {
  double atol = 0, rtol = 0;
  int64_t max_quant_step = 0;
};

struct Difference {
  std::string blob;
  std::string message;  // For values: how many differ, and the first few with their indices.
};

// One entry for each blob that differs, or that only one side has, in order of name.
DOPPIO_API std::vector<Difference> Compare(const BlobMap& got, const BlobMap& expected,
                                           const CompareOptions& tolerance = {});

}  // namespace doppio
