#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <random>
#include <thread>

#include "benchmarks/measurement.h"
#include "doppio/limits.h"

// The long runs of docs/reliability.md. They are short unless DOPPIO_SOAK is set.

namespace doppio {
namespace {

const bool kFullLength = std::getenv("DOPPIO_SOAK") != nullptr;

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

TEST(SoakTest, ManyCallersGetRightAnswersWhileTheModelIsReplaced) {
  const int64_t total = kFullLength ? 1'000'000 : 400, replacements = kFullLength ? 100 : 4;
  const Workload workload;
  std::mutex mutex;
  std::pair<Predictor, uint32_t> current(Ranker(0), 0);
  std::atomic<int64_t> next = 0, wrong = 0;
  const auto serve = [&](uint64_t id) {
    std::mt19937_64 random(id);
    for (int64_t i = 0; (i = ++next) <= total;) {
      if (i % (total / replacements) == 0) {
        const auto seed = static_cast<uint32_t>(i / (total / replacements) % 2);
        std::pair<Predictor, uint32_t> fresh(Ranker(seed), seed);
        const std::lock_guard lock(mutex);
        std::swap(current, fresh);
      }
      if (kFullLength && i % (total / 10) == total / 200)
        Say(i, " requests: ", Kilobytes(), " kB resident");
      std::unique_lock lock(mutex);
      const auto [model, seed] = current;
      lock.unlock();
      const size_t request = random() % workload.requests.size();
      if (i % (kFullLength ? 100 : 10) == 7
              ? !RefusesSpoiled(model, workload.requests[request], random())
              : !workload.AnswersRight(model, seed, request)) {
        ++wrong;
      }
    }
  };
  std::vector<std::thread> threads;
  for (uint64_t id = 0; id < 8; ++id) threads.emplace_back(serve, id);
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(wrong, 0);
}

TEST(SoakTest, ARequestOnANewThreadLeavesNoMemoryBehind) {
  const Workload workload;
  const Predictor model = Ranker(0);
  const auto ask = [&](size_t request) {
    std::thread([&] { EXPECT_TRUE(workload.AnswersRight(model, 0, request)); }).join();
  };
  ask(63);
  const int64_t settled = MemoryInUse();
  for (size_t i = 1; i <= (kFullLength ? 1000 : 20); ++i) {
    ask(i % 64);
    if (i % 200 == 0) Say(i, " threads: ", Kilobytes(), " kB resident");
  }
  EXPECT_LE(MemoryInUse(), settled);
}

TEST(SoakTest, IndexesPastTwoToThe31) {
  if (!kFullLength) GTEST_SKIP() << "it needs DOPPIO_SOAK and 15 GB";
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
  for (const bool rewrite : {true, false}) {
    const TensorMap outputs = Predictor({net, {}}, {.rewrite = rewrite}).Run({{"x", x}});
    const std::span<const uint8_t> y = outputs.at("y").values<uint8_t>();
    ASSERT_EQ(std::ssize(y), kSize + 6);
    int64_t wrong = 0;
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const int64_t from = i < kSize + 3 ? std::abs(i - 3) : 2 * (kSize - 1) - (i - 3);
      wrong += y[i] == std::min<int64_t>(source(from), 200) ? 0 : 1;
    }
    EXPECT_EQ(wrong, 0) << (rewrite ? "fused" : "not fused");
  }
}

}  // namespace
}  // namespace doppio
