#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <vector>

#include "core/cpu/topology.h"
#include "core/cpu/tuning.h"
#include "core/platform/cpus.h"
#include "doppio/detail/range.h"
#include "doppio/detail/simd.h"
#include "doppio/testing/op_tester.h"

namespace doppio::cpu {
namespace {

TEST(Cpu, EachTargetHasItsOwnInstructionSetAndTuning) {
  const Isa best = ThisProcessor().isa;
  std::set<Isa> seen;
  ForEachSimdTarget([&] {
    EXPECT_TRUE(seen.insert(ThisProcessor().isa).second);
    EXPECT_EQ(GrainForFlops(1), TuningFor(ThisProcessor()).grain_flops + 1);
  });
  EXPECT_EQ(seen.size(), SimdTargets().size());
  EXPECT_EQ(ThisProcessor().isa, best);
}

TEST(Cpu, TuningFollowsTheCachesAndTheVectorWidth) {
  const Processor small{Isa::kNeon, 16, 32, 32 << 10, 256 << 10, 1 << 20};
  const Processor large{Isa::kAvx512, 64, 32, 48 << 10, 2 << 20, 300 << 20};
  for (const Processor& processor : {small, large}) {
    const Tuning tuning = TuningFor(processor);
    EXPECT_LE(tuning.l1_tile_bytes + tuning.l1_panel_bytes, processor.l1_bytes);
    EXPECT_LE(tuning.l2_tile_bytes + tuning.l2_panel_bytes, processor.l2_bytes);
    EXPECT_LT(tuning.streaming_bytes, processor.last_level_bytes);
    EXPECT_LT(tuning.prefetch_bytes, tuning.l1_tile_bytes);
  }
  EXPECT_EQ(TuningFor(large).l2_panel_bytes, 8 * TuningFor(small).l2_panel_bytes);
  EXPECT_EQ(TuningFor(large).grain_flops, 4 * TuningFor(small).grain_flops);
  EXPECT_LT(TuningFor(large).Nanoseconds(1e6, 0), TuningFor(small).Nanoseconds(1e6, 0));
  EXPECT_EQ(CountThatFits(1000, 30, 8), 32);
  EXPECT_EQ(CountThatFits(10, 30, 8), 8);
}

TEST(Cpu, DomainsHoldEachAllowedProcessorOnce) {
  std::vector<int> cpus;
  int cores = 0;
  for (const CacheDomain& domain : CacheDomains()) {
    cpus.insert(cpus.end(), domain.cpus.begin(), domain.cpus.end());
    cores += domain.cores;
  }
  std::ranges::sort(cpus);
  EXPECT_EQ(cpus, platform::AllowedCpus());
  EXPECT_GE(CoreCount(), 1);
  EXPECT_LE(CoreCount(), cores);
  EXPECT_LE(cores, std::ssize(cpus));
}

}  // namespace
}  // namespace doppio::cpu
