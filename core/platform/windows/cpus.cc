#include "core/platform/cpus.h"

#include <windows.h>

#include <algorithm>

namespace doppio::platform {

std::vector<int> AllowedCpus() {
  // The masks cover one group of up to 64 processors, so they count only where they restrict.
  DWORD_PTR allowed = 0, present = 0;
  const bool restricted = GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present) &&
                          allowed != 0 && allowed != present;
  const auto active = static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
  const int count = restricted ? static_cast<int>(8 * sizeof(allowed)) : std::max(active, 1);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < count; ++cpu) {
    if (!restricted || (allowed >> cpu & 1) != 0) cpus.push_back(cpu);
  }
  return cpus;
}

std::vector<int> CpusOfThisThread() { return AllowedCpus(); }

void BindThisThread(std::span<const int>) {}

int CurrentCpu() { return -1; }

int64_t CpuQuota() { return INT32_MAX; }

ArmExtensions FindArmExtensions() {
  constexpr DWORD kDot = 43;  // PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE, which older headers lack.
  return {.dot_product = IsProcessorFeaturePresent(kDot) != 0};
}

}  // namespace doppio::platform
