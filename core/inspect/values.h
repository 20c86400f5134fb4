#pragma once

#include <string>

#include "doppio/detail/blob.h"

// A tensor's values in a few words.

namespace doppio {

// "min -1, max 2, mean 0.5, 3 NaN". Empty for strings, and for a tensor without elements.
std::string DescribeRange(const Tensor& tensor);

// "2 NaN and 1 infinity among 6 values, the first at [0, 1]". Empty if all values are finite.
std::string DescribeNonFinite(const Tensor& tensor, bool allow_infinity = false);

// Lines with the blob's type and first values and, if it has more, their range and the largest.
DOPPIO_API std::string Summarize(const std::string& name, const Blob& blob);

}  // namespace doppio
