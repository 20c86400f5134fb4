#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "doppio/doppio.h"
#include "doppio/random_tensor.h"

// The measurements of docs/reliability.md, and the framework's of docs/performance.md. Run it from
// the top of the checkout, on Linux: soak requests|fresh_threads|huge|load|batches|idle

namespace doppio {
namespace {

using Clock = std::chrono::steady_clock;

template <class... Parts>
void Say(const Parts&... parts) {
  std::puts(Text(parts...).c_str());
}

int64_t Milliseconds(Clock::time_point since) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - since).count();
}

// "VmRSS:" is the resident memory now, and "VmHWM:" its peak.
int64_t Kilobytes(const std::string& field = "VmRSS:") {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) {
  }
  int64_t kilobytes = 0;
  status >> kilobytes;
  return kilobytes;
}

Predictor Ranker(uint32_t seed) {
  NetSpec init = ReadNet("examples/service/ranker_init.pbtxt");
  init.random_seed = seed;
  return Predictor(MakeModel(init, ReadNet("examples/service/ranker.pbtxt")));
}

TensorMap Request(int64_t batch) {
  const auto seed = static_cast<uint64_t>(batch);
  const Tensor lengths = RandomTensor({DType::kInt32, {batch}}, 5, 5);
  return {{"dense", RandomTensor({DType::kFloat, {batch, 13}}, -1, 1, seed)},
          {"history_ids", RandomTensor({DType::kInt64, {batch * 5}}, 0, 9999, seed)},
          {"item_ids", RandomTensor({DType::kInt64, {batch * 5}}, 0, 9999, ~seed)},
          {"history_lengths", lengths},
          {"item_lengths", lengths}};
}

// Requests of 1 to 64 candidates, and what each of two models answers when it is asked alone.
struct Workload {
  Workload() {
    for (int64_t batch = 1; batch <= 64; ++batch) requests.push_back(Request(batch));
    for (uint32_t seed = 0; seed < 2; ++seed) {
      const Predictor model = Ranker(seed);
      for (const TensorMap& request : requests)
        answers[seed].push_back(model.Run(request).at("scores"));
    }
  }
  bool AnswersRight(const Predictor& model, uint32_t seed, size_t request) const {
    return std::ranges::equal(model.Run(requests[request]).at("scores").values<float>(),
                              answers[seed][request].values<float>());
  }

  std::vector<TensorMap> requests;
  std::vector<Tensor> answers[2];
};

bool RefusesSpoiled(const Predictor& model, TensorMap request, uint64_t how) {
  if (how % 4 == 0) request.erase("item_ids");
  if (how % 4 == 1) request["dense"] = request["item_ids"];
  if (how % 4 == 2) request["top_w"] = request["dense"];
  if (how % 4 == 3) request["item_ids"].mutable_values<int64_t>().back() = 10000;
  try {
    model.Run(request);
    return false;
  } catch (const Error&) {
    return true;
  }
}

bool ManyRequests() {
  constexpr int64_t kRequests = 1'000'000;
  const Workload workload;
  std::mutex mutex;
  std::pair<Predictor, uint32_t> current(Ranker(0), 0);
  std::atomic<int64_t> next = 0, wrong = 0;
  const auto serve = [&](uint64_t id) {
    std::mt19937_64 random(id);
    for (int64_t i = 0; (i = ++next) <= kRequests;) {
      if (i % (kRequests / 100) == 0) {
        const auto seed = static_cast<uint32_t>(i / (kRequests / 100) % 2);
        std::pair<Predictor, uint32_t> fresh(Ranker(seed), seed);
        const std::lock_guard lock(mutex);
        std::swap(current, fresh);
      }
      if (i % (kRequests / 10) == kRequests / 200)
        Say(i, " requests: ", Kilobytes(), " kB resident");
      std::unique_lock lock(mutex);
      const auto [model, seed] = current;
      lock.unlock();
      const size_t request = random() % workload.requests.size();
      if (i % 100 == 7 ? !RefusesSpoiled(model, workload.requests[request], random())
                       : !workload.AnswersRight(model, seed, request)) {
        ++wrong;
      }
    }
  };
  std::vector<std::thread> threads;
  for (uint64_t id = 0; id < 8; ++id) threads.emplace_back(serve, id);
  for (std::thread& thread : threads) thread.join();
  Say(kRequests, " requests from 8 threads, 1% of them bad, 100 replacements: ", wrong.load(),
      " wrong");
  return wrong == 0;
}

bool FreshThreads() {
  const Workload workload;
  const Predictor model = Ranker(0);
  int wrong = 0;
  for (size_t i = 1; i <= 1000; ++i) {
    std::thread([&] { wrong += workload.AnswersRight(model, 0, i % 64) ? 0 : 1; }).join();
    if (i % 200 == 0) Say(i, " threads: ", Kilobytes(), " kB resident, ", wrong, " wrong");
  }
  return wrong == 0;
}

bool HugeTensor() {
  constexpr int64_t kSize = (int64_t{1} << 31) + 1001;
  const auto source = [](int64_t i) { return i % 251; };
  Tensor x(DType::kFloat, {kSize});
  const std::span<float> values = x.mutable_values<float>();
  for (int64_t i = 0; i < kSize; ++i) values[i] = static_cast<float>(source(i));
  const NetSpec net = ParseNet(R"(
      op { type: "QuantizePerTensor" input: "x" output: "q" arg { name: "scale" f: 1 }
           arg { name: "zero_point" i: 0 } arg { name: "dtype" s: "uint8" } }
      op { type: "Int8Pad" input: "q" output: "p" arg { name: "pads" ints: [3, 3] }
           arg { name: "mode" s: "reflect" } }
      op { type: "Clamp" input: "p" output: "y" arg { name: "max" f: 200 } })");
  int64_t wrong = 0;
  for (const bool rewrite : {true, false}) {
    const TensorMap outputs = Predictor({net, {}}, {.rewrite = rewrite}).Run({{"x", x}});
    const std::span<const uint8_t> y = outputs.at("y").values<uint8_t>();
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const int64_t from = i < kSize + 3 ? std::abs(i - 3) : 2 * (kSize - 1) - (i - 3);
      wrong += y[i] == std::min<int64_t>(source(from), 200) ? 0 : 1;
    }
    Say(rewrite ? "fused: " : "apart: ", y.size(), " elements, ", wrong, " wrong");
  }
  return wrong == 0;
}

// A chain that no rule shortens, so that it shows the framework's cost per operator too.
bool LoadTimes() {
  for (const int count : {1'000, 10'000, 100'000, 1'000'000}) {
    std::string text;
    for (int i = 0; i < count; ++i) {
      text += Text("op { type: 'Copy' input: 't", i, "' output: 't", i + 1, "' }\n");
    }
    const Clock::time_point start = Clock::now();
    const Predictor predictor({ParseNet(text), {}});
    Workspace workspace = predictor.NewWorkspace();
    workspace.Feed("t0", Tensor::From<float>({1}, {1}));
    predictor.Run(workspace);
    const int64_t loaded = Milliseconds(start);
    const Clock::time_point again = Clock::now();
    for (int run = 0; run < 10'000'000 / count; ++run) predictor.Run(workspace);
    Say(predictor.net().step_count(), " operators: first result after ", loaded, " ms, peak ",
        Kilobytes("VmHWM:") / 1024, " MB, then ", static_cast<double>(Milliseconds(again)) / 10,
        " ns per operator");
  }
  return true;
}

bool ChangingBatches() {
  const Workload workload;
  const Predictor model = Ranker(0);
  Workspace workspace = model.NewWorkspace();
  std::vector<size_t> shuffled(20000);
  std::mt19937 random(1);
  for (size_t& request : shuffled) request = random() % workload.requests.size();
  std::vector<size_t> sorted = shuffled;
  std::ranges::sort(sorted);
  const auto time = [&](const std::vector<size_t>& order) {
    const Clock::time_point start = Clock::now();
    for (const size_t request : order) {
      for (const auto& [name, tensor] : workload.requests[request]) workspace.Feed(name, tensor);
      model.Run(workspace);
    }
    return std::chrono::duration<float, std::micro>(Clock::now() - start).count() / 20000;
  };
  float best_shuffled = 1e9f, best_sorted = 1e9f;
  for (int round = 0; round < 7; ++round) {
    best_shuffled = std::min(best_shuffled, time(shuffled));
    best_sorted = std::min(best_sorted, time(sorted));
  }
  Say("us per request: ", best_shuffled, " shuffled, ", best_sorted, " sorted, ratio ",
      best_shuffled / best_sorted);
  return true;
}

bool IdlePool() {
  ThreadPool pool(8);
  pool.ParallelFor(1000, 1, [](Range) {});
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::seconds(1));
  Say("CPU time in an idle second: ", (std::clock() - before) * 1'000'000 / CLOCKS_PER_SEC, " us");
  return true;
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) try {
  const std::map<std::string, bool (*)()> measurements = {
      {"requests", doppio::ManyRequests},   {"fresh_threads", doppio::FreshThreads},
      {"huge", doppio::HugeTensor},         {"load", doppio::LoadTimes},
      {"batches", doppio::ChangingBatches}, {"idle", doppio::IdlePool}};
  const auto chosen = measurements.find(argc == 2 ? argv[1] : "");
  DOPPIO_CHECK(chosen != measurements.end(),
               "usage: soak requests|fresh_threads|huge|load|batches|idle");
  return chosen->second() ? 0 : 1;
} catch (const doppio::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
