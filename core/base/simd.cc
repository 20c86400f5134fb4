#include "doppio/simd.h"

#define HWY_WANT_AVX3_DL
#include "doppio/simd_targets.h"

#include <hwy/targets.h>

#include <cstdint>

#include "doppio/error.h"

namespace doppio {
namespace {

// Highway gives better targets lower bits. Asked once, before any is disabled.
int64_t UsableTargets() {
  static const int64_t targets = (hwy::SupportedTargets() & HWY_TARGETS) | HWY_STATIC_TARGET;
  return targets;
}

}  // namespace

std::vector<std::string> SimdTargets() {
  std::vector<std::string> names;
  for (int64_t rest = UsableTargets(); rest != 0; rest &= rest - 1) {
    names.emplace_back(hwy::TargetName(rest & -rest));
  }
  return names;
}

void UseSimdTarget(std::string_view name) {
  for (int64_t rest = UsableTargets(); rest != 0; rest &= rest - 1) {
    const int64_t target = rest & -rest;
    if (name.empty() || name == hwy::TargetName(target)) {
      hwy::DisableTargets(name.empty() ? 0 : target - 1);
      return;
    }
  }
  Fail("there is no SIMD target ", Quoted(name), " on this CPU; it has ", Join(SimdTargets()));
}

}  // namespace doppio
