#pragma once

#include <span>

namespace doppio::kernels {

// sum[i] = a[i] + b[i]. `sum` may be `a`.
void AddFloats(const float* a, const float* b, std::span<float> sum);

}  // namespace doppio::kernels
