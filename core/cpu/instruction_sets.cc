#include "core/cpu/instruction_sets.h"

#define HWY_WANT_AVX3_DL
#include "doppio/detail/simd_targets.h"

#include <hwy/targets.h>

#include <array>

#include "core/platform/cpus.h"

#if HWY_ARCH_X86 && HWY_COMPILER_MSVC
#include <intrin.h>
#elif HWY_ARCH_X86
#include <cpuid.h>
#endif

// Highway tells which of its own targets the processor and the system support. The extensions
// between those targets are read here, because Debian 12's cpuinfo predates AVX-VNNI and I8MM.

namespace doppio::cpu {
namespace {

constexpr Target kTargets[] = {
    {"AVX3_DL", Isa::kAvx512Dl, HWY_AVX3_DL, 64, 32},
    {"AVX3_VNNI", Isa::kAvx512Vnni, HWY_AVX3, 64, 32},
    {"AVX3", Isa::kAvx512, HWY_AVX3, 64, 32},
    {"AVX2_VNNI", Isa::kAvx2Vnni, HWY_AVX2, 32, 16},
    {"AVX2", Isa::kAvx2, HWY_AVX2, 32, 16},
    {"SSSE3", Isa::kSsse3, HWY_SSSE3, 16, 16},
    {"NEON_I8MM", Isa::kNeonI8mm, HWY_NEON, 16, 32},
    {"NEON_DOT", Isa::kNeonDot, HWY_NEON, 16, 32},
    {"NEON", Isa::kNeon, HWY_NEON, 16, 32},
};

#if HWY_ARCH_X86

// EAX, EBX, ECX and EDX. A processor with AVX2 has this leaf, and zeros in subleaves that it lacks.
std::array<int, 4> ExtendedFeatures(int subleaf) {
  std::array<int, 4> registers{};
#if HWY_COMPILER_MSVC
  __cpuidex(registers.data(), 7, subleaf);
#else
  __cpuid_count(7, subleaf, registers[0], registers[1], registers[2], registers[3]);
#endif
  return registers;
}

bool HasExtension(Isa isa) {
  if (isa == Isa::kAvx512Vnni) return (ExtendedFeatures(0)[2] & (1 << 11)) != 0;
  if (isa == Isa::kAvx2Vnni) return (ExtendedFeatures(1)[0] & (1 << 4)) != 0;
  return true;
}

#else

bool HasExtension(Isa isa) {
  const platform::ArmExtensions has = platform::FindArmExtensions();
  return isa == Isa::kNeon || (has.dot_product && (isa == Isa::kNeonDot || has.i8mm));
}

#endif

}  // namespace

std::vector<Target> UsableTargets() {
  const int64_t usable = (hwy::SupportedTargets() & HWY_TARGETS) | HWY_STATIC_TARGET;
  std::vector<Target> found;
  for (const Target& target : kTargets) {
    if ((usable & target.highway_bit) != 0 && HasExtension(target.isa)) found.push_back(target);
  }
  if (found.empty() || found.back().highway_bit != HWY_STATIC_TARGET) {
    const Isa isa = HWY_ARCH_ARM ? Isa::kNeon : Isa::kPortable;
    found.push_back({hwy::TargetName(HWY_STATIC_TARGET), isa, HWY_STATIC_TARGET, 16, 16});
  }
  return found;
}

}  // namespace doppio::cpu
