#include <algorithm>
#include <atomic>
#include <mutex>
#include <random>
#include <thread>

#include "benchmarks/measurement.h"

// The long runs of docs/reliability.md.

namespace doppio {
namespace {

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

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  return doppio::RunChosen(argc, argv,
                           {{"requests", doppio::ManyRequests},
                            {"fresh_threads", doppio::FreshThreads},
                            {"huge", doppio::HugeTensor}});
}
