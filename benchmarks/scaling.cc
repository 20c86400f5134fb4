// How the pool scales. `counts` works on any machine, and `times` is for one with many cores.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <memory>
#include <thread>
#include <vector>

#include "benchmarks/measurement.h"
#include "benchmarks/resnet.h"
#include "core/threads/scheduler.h"

namespace doppio {
namespace {

// The counts of a loop with one grain for each of `threads`, all of which have been asleep. So that
// all take part on a machine of few cores, each waits in its grain for the others.
LoopCounts CountLoop(int pool_threads, int threads) {
  std::atomic<int> arrived = 0;
  const auto body = [&](Range) {
    for (++arrived; arrived < threads;) std::this_thread::yield();
  };
  ThreadPool pool(pool_threads);
  internal::ThreadState state;
  const internal::ThreadScope scope(state);
  LoopCounts counts;
  Scheduler::Of(pool).ParallelFor({threads, 1, RangeFunction(&body), {}, &counts});
  return counts;
}

void Counts() {
  Say("| Pool | Grains | Threads used | Wake-ups | Shared reads | Shared writes | Busiest thread's "
      "|");
  const auto row = [](int pool, int threads) {
    const LoopCounts counts = CountLoop(pool, threads);
    Say("| ", pool, " | ", threads, " | ", counts.threads, " | ", counts.wake_ups, " | ",
        counts.shared_reads, " | ", counts.shared_writes, " | ", counts.busiest_reads, " + ",
        counts.busiest_writes, " |");
  };
  for (const int threads : {2, 8, 64, 192}) row(threads, threads);
  row(192, 4);
}

template <class F>
double MedianMicroseconds(const F& action) {
  std::vector<double> times;
  for (double total = 0; total < 5e5 || times.size() < 5; total += times.back()) {
    times.push_back(Microseconds(action));
  }
  std::ranges::sort(times);
  return std::round(times[times.size() / 2] * 10) / 10;
}

// A loop whose every index takes that long, and touches no memory.
double TimeLoop(ThreadPool& pool, int64_t count, double microseconds) {
  return MedianMicroseconds([&] {
    pool.ParallelFor(count, 1, [&](Range part) {
      const auto end = Clock::now() + std::chrono::duration<double, std::micro>(
                                          microseconds * static_cast<double>(part.size()));
      while (Clock::now() < end) {
      }
    });
  });
}

void Times() {
  const int cores = ThreadPool::Default()->threads();
  const Model resnet = ResNet50();
  Say("Microseconds, as medians. A loop has one index of 10 us for each thread.");
  Say("| Threads | Loop | Ranker, 4,096 rows | ResNet-50 | ResNet-50, 16 images |");
  for (int threads = 1;; threads = std::min(2 * threads, cores)) {
    const PredictorOptions options{.workspace = {.pool = std::make_shared<ThreadPool>(threads)}};
    const auto time = [](const Predictor& model, const TensorMap& inputs) {
      return MedianMicroseconds([&] { model.Run(inputs); });
    };
    const Predictor classifier(resnet, options);
    Say("| ", threads, " | ", TimeLoop(*options.workspace.pool, threads, 10), " | ",
        time(Ranker(0, options), Request(4096)), " | ", time(classifier, Images(1)), " | ",
        time(classifier, Images(16)), " |");
    if (threads == cores) return;
  }
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  return doppio::RunChosen(argc, argv, {{"counts", doppio::Counts}, {"times", doppio::Times}});
}
