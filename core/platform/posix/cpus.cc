#include "core/platform/cpus.h"

#include <sched.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/auxv.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#include <algorithm>
#include <array>
#include <numeric>

#include "core/platform/cgroup.h"

namespace doppio::platform {

namespace {

// One cpu_set_t holds 1,024 processors, and the kernel refuses a set smaller than its own.
[[maybe_unused]] constexpr size_t kCpuSets = 64;

std::vector<int> CpusOf([[maybe_unused]] pid_t thread) {
  std::vector<int> cpus;
#ifdef __linux__
  std::vector<cpu_set_t> sets(kCpuSets);
  const size_t bytes = sets.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(thread, bytes, sets.data()) == 0) {
    const auto count = static_cast<size_t>(CPU_COUNT_S(bytes, sets.data()));
    for (size_t cpu = 0; cpus.size() < count; ++cpu) {
      if (CPU_ISSET_S(cpu, bytes, sets.data())) cpus.push_back(static_cast<int>(cpu));
    }
    return cpus;
  }
#endif
  cpus.resize(static_cast<size_t>(std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L)));
  std::iota(cpus.begin(), cpus.end(), 0);
  return cpus;
}

}  // namespace

std::vector<int> AllowedCpus() { return CpusOf(getpid()); }

std::vector<int> CpusOfThisThread() { return CpusOf(0); }

void BindThisThread([[maybe_unused]] std::span<const int> cpus) {
#ifdef __linux__
  std::array<cpu_set_t, kCpuSets> sets{};
  for (const int cpu : cpus) CPU_SET_S(static_cast<size_t>(cpu), sizeof(sets), sets.data());
  sched_setaffinity(0, sizeof(sets), sets.data());  // If it fails, the thread stays where it is.
#endif
}

int CurrentCpu() {
#ifdef __linux__
  return sched_getcpu();
#else
  return -1;
#endif
}

int64_t CpuQuota() { return ReadCgroupLimits("").cpus; }

ArmExtensions FindArmExtensions() {
#if defined(__aarch64__) && defined(__linux__)
  constexpr uint64_t kDot = 1 << 20, kI8mm = 1 << 13;  // HWCAP_ASIMDDP and HWCAP2_I8MM.
  return {(getauxval(AT_HWCAP) & kDot) != 0, (getauxval(AT_HWCAP2) & kI8mm) != 0};
#elif defined(__aarch64__) && defined(__APPLE__)
  const auto has = [](const char* name) {
    int present = 0;
    size_t size = sizeof(present);
    return sysctlbyname(name, &present, &size, nullptr, 0) == 0 && present != 0;
  };
  return {has("hw.optional.arm.FEAT_DotProd"), has("hw.optional.arm.FEAT_I8MM")};
#else
  return {};
#endif
}

}  // namespace doppio::platform
