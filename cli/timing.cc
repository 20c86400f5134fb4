#include "cli/timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <vector>

#include "cli/ranks.h"

namespace doppio::tools {
namespace {

using Clock = std::chrono::steady_clock;

// Reading the clock takes some 25 ns, which is 0.25% of a sample this long.
constexpr double kSampleMicroseconds = 10;
constexpr size_t kLeastSamples = 3;
constexpr size_t kMostFastSamples = size_t{1} << 20;

double Microseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

// The mean time of a run in each of many batches, sorted.
std::vector<double> Sample(double seconds, int64_t batch, size_t least, size_t most,
                           const std::function<void()>& run) {
  std::vector<double> samples;
  const Clock::time_point start = Clock::now();
  for (double elapsed = 0;
       samples.size() < least || (elapsed < seconds * 1e6 && samples.size() < most);) {
    const Clock::time_point begin = Clock::now();
    for (int64_t i = 0; i < batch; ++i) run();
    const Clock::time_point end = Clock::now();
    samples.push_back(Microseconds(end - begin) / static_cast<double>(batch));
    elapsed = GreatestOfRanks(Microseconds(end - start));
  }
  std::ranges::sort(samples);
  return samples;
}

double Quantile(const std::vector<double>& sorted, double fraction) {
  return sorted[static_cast<size_t>(std::ceil(fraction * static_cast<double>(sorted.size()))) - 1];
}

}  // namespace

Timing Measure(double seconds, const std::function<void()>& run) {
  run();  // Settles shapes and memory.
  const double estimate =
      GreatestOfRanks(Quantile(Sample(seconds / 10, 1, 1, kMostFastSamples, run), 0.5));
  const auto batch = static_cast<int64_t>(kSampleMicroseconds / std::max(estimate, 0.01)) + 1;
  const std::vector<double> samples =
      Sample(batch > 1 ? seconds / 2 : seconds, batch, kLeastSamples, SIZE_MAX, run);
  const auto count = static_cast<int64_t>(samples.size());
  Timing timing{count * batch, Quantile(samples, 0.5), samples.front(),
                std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(count),
                Quantile(samples, 0.99)};
  if (batch == 1) return timing;

  // A batch averages slow runs away, so the tail comes from single runs, less the clock's own time.
  const std::vector<double> singles = Sample(seconds / 2, 1, kLeastSamples, kMostFastSamples, run);
  const double clock_us = Quantile(Sample(0, 1, 1000, 1000, [] {}), 0.5);
  timing.runs += static_cast<int64_t>(singles.size());
  timing.p99_us = std::max(Quantile(singles, 0.99) - clock_us, timing.median_us);
  return timing;
}

}  // namespace doppio::tools
