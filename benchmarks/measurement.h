#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>
#include <string>

#include "doppio/detail/random_tensor.h"
#include "doppio/doppio.h"

// What the benchmarks and the soak tests share.

namespace doppio {

using Clock = std::chrono::steady_clock;

template <class... Parts>
void Say(const Parts&... parts) {
  std::puts(Text(parts...).c_str());
}

template <class F>
double Microseconds(const F& action) {
  const Clock::time_point start = Clock::now();
  action();
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

inline double Rounded(double value) { return std::round(value * 100) / 100; }

// The least time of one call, in microseconds.
template <class F>
double Best(int calls, const F& action) {
  double best = INFINITY;
  for (int round = 0; round < 7; ++round) {
    best = std::min(best, Microseconds([&] {
                      for (int call = 0; call < calls; ++call) action();
                    }));
  }
  return best / calls;
}

// "VmRSS:" is the resident memory now, and "VmHWM:" its peak. Both are 0 except on Linux.
inline int64_t Kilobytes(const std::string& field = "VmRSS:") {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) {
  }
  int64_t kilobytes = 0;
  status >> kilobytes;
  return kilobytes;
}

inline Predictor Ranker(uint32_t seed, const PredictorOptions& options = {}) {
  NetSpec init = ReadNet(DOPPIO_SOURCE_DIR "/examples/service/ranker_init.pbtxt");
  init.random_seed = seed;
  return Predictor(MakeModel(init, ReadNet(DOPPIO_SOURCE_DIR "/examples/service/ranker.pbtxt")),
                   options);
}

inline TensorMap Request(int64_t batch) {
  const auto seed = static_cast<uint64_t>(batch);
  const Tensor lengths = RandomTensor({DType::kInt32, {batch}}, 5, 5);
  return {{"dense", RandomTensor({DType::kFloat, {batch, 13}}, -1, 1, seed)},
          {"history_ids", RandomTensor({DType::kInt64, {batch * 5}}, 0, 9999, seed)},
          {"item_ids", RandomTensor({DType::kInt64, {batch * 5}}, 0, 9999, ~seed)},
          {"history_lengths", lengths},
          {"item_lengths", lengths}};
}

// Runs the measurement that the command line names.
inline int RunChosen(int argc, char** argv,
                     const std::map<std::string, void (*)()>& measurements) try {
  std::vector<std::string> names;
  for (const auto& [name, measure] : measurements) names.push_back(name);
  const auto chosen = measurements.find(argc == 2 ? argv[1] : "");
  DOPPIO_CHECK(chosen != measurements.end(), "usage: ", argv[0], " ", Join(names, "|"));
  chosen->second();
  return 0;
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

}  // namespace doppio
