#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "doppio/detail/export.h"

namespace doppio {

// The instruction sets that kernels are built for and that this CPU has, best first: of "AVX3_DL"
// (AVX-512 with VNNI), "AVX3_VNNI", "AVX3", "AVX2_VNNI", "AVX2", "SSSE3", "NEON_I8MM", "NEON_DOT"
// and "NEON".
DOPPIO_API std::vector<std::string> SimdTargets();

// Holds kernels to one of SimdTargets(), or with an empty name lets them use the best. It acts on
// the whole process, and packed weights depend on it: call it while no net is loaded.
DOPPIO_API void UseSimdTarget(std::string_view name);

}  // namespace doppio
