#pragma once

#include <cstdint>
#include <string>

#include "doppio/detail/export.h"

namespace doppio::cpu {

// The instruction sets that a table of kernels can have an entry for, with their names in
// SimdTargets(). Where Highway has no such target, it dispatches to the one given in brackets.
enum class Isa : uint8_t {
  kPortable,    // EMU128
  kSsse3,       // SSSE3
  kAvx2,        // AVX2
  kAvx2Vnni,    // AVX2_VNNI (AVX2): Alder Lake and later.
  kAvx512,      // AVX3
  kAvx512Vnni,  // AVX3_VNNI (AVX3): Cascade Lake and Cooper Lake.
  kAvx512Dl,    // AVX3_DL: VNNI, VBMI2 and more. Ice Lake, Zen 4 and later.
  kNeon,        // NEON
  kNeonDot,     // NEON_DOT (NEON): sdot and udot.
  kNeonI8mm,    // NEON_I8MM (NEON): those, and usdot and the 8-bit matrix products.
};

// What kernels may assume about the core that they run on.
struct Processor {
  Isa isa = Isa::kPortable;
  int64_t vector_bytes = 16;
  int64_t vector_registers = 16;
  int64_t l1_bytes = 32 << 10;             // For data.
  int64_t l2_bytes = 512 << 10;            // One core's share, where several have one cache.
  int64_t last_level_bytes = 8 << 20;      // The whole of the outermost cache.
  int64_t copy_bytes_per_nanosecond = 64;  // Read plus written, within the second level.
};

// This processor, held down to the target that UseSimdTarget chose. A cache whose size the system
// does not tell has the default above. A reference stays valid, and describes the same target.
DOPPIO_API const Processor& ThisProcessor();

// Several lines for people, on the processor and on the cores that this process may use.
DOPPIO_API std::string Describe();

}  // namespace doppio::cpu
