#include "doppio/detail/simd.h"

#define HWY_WANT_AVX3_DL
#include "doppio/detail/simd_targets.h"

#include <hwy/targets.h>

#include <atomic>
#include <cstdint>

#include "doppio/error.h"

#if HWY_ARCH_X86 && HWY_COMPILER_MSVC
#include <intrin.h>
#elif HWY_ARCH_X86
#include <cpuid.h>
#endif

namespace doppio {
namespace {

struct Target {
  const char* name;
  int64_t highway_bit;
  bool avx_vnni = false;
};

// For a CPU with AVX2, which has this leaf of CPUID and gives zeros for subleaves that it lacks.
bool HasAvxVnni() {
  int registers[4] = {};
#if HWY_ARCH_X86 && HWY_COMPILER_MSVC
  __cpuidex(registers, 7, 1);
#elif HWY_ARCH_X86
  __cpuid_count(7, 1, registers[0], registers[1], registers[2], registers[3]);
#endif
  return (registers[0] & (1 << 4)) != 0;
}

// Best first, as Highway orders its bits. Asked once, before any is disabled.
const std::vector<Target>& UsableTargets() {
  static const std::vector<Target> targets = [] {
    std::vector<Target> found;
    const int64_t usable = (hwy::SupportedTargets() & HWY_TARGETS) | HWY_STATIC_TARGET;
    for (int64_t rest = usable; rest != 0; rest &= rest - 1) {
      const int64_t bit = rest & -rest;
      if (bit == HWY_AVX2 && HasAvxVnni()) found.push_back({"AVX2_VNNI", bit, true});
      found.push_back({hwy::TargetName(bit), bit});
    }
    return found;
  }();
  return targets;
}

// Orders no other memory.
std::atomic<bool>& AvxVnniInUse() {
  static std::atomic<bool> in_use{UsableTargets().front().avx_vnni};
  return in_use;
}

}  // namespace

std::vector<std::string> SimdTargets() {
  std::vector<std::string> names;
  for (const Target& target : UsableTargets()) names.emplace_back(target.name);
  return names;
}

void UseSimdTarget(std::string_view name) {
  for (const Target& target : UsableTargets()) {
    if (name.empty() || name == target.name) {
      hwy::DisableTargets(name.empty() ? 0 : target.highway_bit - 1);
      AvxVnniInUse().store(target.avx_vnni, std::memory_order_relaxed);
      return;
    }
  }
  Fail("there is no SIMD target ", Quoted(name), " on this CPU; it has ", Join(SimdTargets()));
}

bool UsesAvxVnni() { return AvxVnniInUse().load(std::memory_order_relaxed); }

}  // namespace doppio
