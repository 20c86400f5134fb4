#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "doppio/net_file.h"
#include "doppio/testing/op_tester.h"
#include "doppio/workspace.h"

// The statistics of random rounding. Seeds are fixed, and bounds are five standard errors.

namespace doppio {
namespace {

OpTester Encoder(const Tensor& x, int bits, uint32_t seed = 1) {
  return OpTester("FusedRowwiseRandomQuantization").Arg("bitwidth", bits).Seed(seed).Input("X", x);
}

std::vector<float> Decode(const Tensor& rows) {
  const Tensor y = OpTester("FusedRandRowwiseQuantizedToFloat").Input("X", rows).Run()[0];
  return {y.values<float>().begin(), y.values<float>().end()};
}

Tensor Repeat(const std::vector<float>& row, int64_t rows) {
  Tensor x(DType::kFloat, {rows, std::ssize(row)});
  float* to = x.mutable_values<float>().data();
  for (int64_t i = 0; i < rows; ++i) to = std::ranges::copy(row, to).out;
  return x;
}

// Rows of halves between a 0 and a 1, so that each one-bit code is a coin toss.
Tensor Coins(int64_t rows, int64_t width) {
  std::vector<float> row(width, 0.5f);
  row.front() = 0;
  row.back() = 1;
  return Repeat(row, rows);
}

// Of the tosses in `a` with those `lag` further on in `b`, in standard errors.
double Correlation(const std::vector<float>& a, const std::vector<float>& b, size_t lag,
                   size_t width) {
  int64_t agreements = 0, count = 0;
  const float *const first = a.data(), *const second = b.data();
  for (size_t i = 0, end = a.size() - lag; i < end; ++i) {
    if ((i + 1) % width < 2 || (i + lag + 1) % width < 2) continue;
    agreements += first[i] == second[i + lag] ? 1 : -1;
    ++count;
  }
  return std::abs(static_cast<double>(agreements)) / std::sqrt(static_cast<double>(count));
}

TEST(RandomNoiseTest, IsUnbiasedBetweenLevelsOnThemAndAtTheEnds) {
  constexpr int64_t kRows = 8000;
  for (const int bits : {1, 2, 4, 8}) {
    const int top = (1 << bits) - 1;
    const int middle = top / 2;
    const float level = static_cast<float>(middle) / static_cast<float>(top);
    for (const float range : {1e-11f, 1e-9f, 1e-6f, 1.0f, 1e30f}) {
      std::vector<float> row{0, 1, level, 0.001f, 0.25f, 0.5f, 0.618f, 0.999f};
      for (float& x : row) x = (x - 0.25f) * range;
      const std::vector<float> y = Decode(Encoder(Repeat(row, kRows), bits).Run()[0]);
      // The header cannot resolve the smallest steps to better than a few percent.
      const double step = static_cast<double>(range) / top * (range < 1e-10f ? 1.05 : 1.02);
      for (size_t i = 0; i < row.size(); ++i) {
        double sum = 0, worst = 0;
        for (size_t at = i; at < y.size(); at += row.size()) {
          sum += static_cast<double>(y[at]) - row[i];
          worst = std::max(worst, std::abs(static_cast<double>(y[at]) - row[i]));
        }
        SCOPED_TRACE(Text(bits, " bits, range ", range, ", column ", i));
        EXPECT_LE(std::abs(sum) / kRows, 5 * step / 2 / std::sqrt(kRows));
        EXPECT_LE(worst, i == 0 ? 0 : step);
      }
    }
  }
}

TEST(RandomNoiseTest, ValuesOnLevelsStayThere) {
  for (const int bits : {1, 2, 4, 8}) {
    std::vector<float> row(1 << bits);
    for (size_t i = 0; i < row.size(); ++i) row[i] = static_cast<float>(i) * 4 - 8;
    const Tensor x = Repeat(row, 200'000 >> bits);
    EXPECT_TRUE(std::ranges::equal(Decode(Encoder(x, bits).Run()[0]), x.values<float>())) << bits;
  }
}

TEST(RandomNoiseTest, ErrorIsInProportionToTheRange) {
  for (const double low : {0.0, 2.55e-6, -1e-9}) {
    const Tensor x = RandomTensor({DType::kFloat, {1, 20'000}}, low, low + 1e-9);
    const std::vector<float> y = Decode(Encoder(x, 8).Run()[0]);
    double squares = 0;
    for (size_t i = 0; i < y.size(); ++i) squares += std::pow(y[i] - x.values<float>()[i], 2);
    EXPECT_LT(std::sqrt(squares / 20'000), 0.0017 * 1e-9) << low;
  }
}

TEST(RandomNoiseTest, NeighbouringElementsAndRowsAreUncorrelated) {
  constexpr size_t kWidth = 512;
  const std::vector<float> y = Decode(Encoder(Coins(400, kWidth), 1).Run()[0]);
  for (const size_t lag : {1, 2, 3, 4, 8, 16, 32, 63, 64, 65, 128, 511, 512, 513, 1024}) {
    EXPECT_LT(Correlation(y, y, lag, kWidth), 5) << lag;
  }
}

TEST(RandomNoiseTest, NoiseDoesNotRepeatAlongALongRow) {
  constexpr size_t kWidth = size_t{1} << 20;  // Two blocks of noise in each of eight planes.
  const std::vector<float> y = Decode(Encoder(Coins(1, kWidth), 1).Run(3)[0]);
  for (const size_t lag : {256, 2048, 1 << 16, 1 << 17}) {
    EXPECT_LT(Correlation(y, y, lag, kWidth), 5) << lag;
  }
}

TEST(RandomNoiseTest, RunsSeedsAndStreamsAreUncorrelated) {
  std::vector<std::vector<float>> results;
  for (const auto& [seed, stream] : {std::pair{1U, 0U}, {2U, 0U}, {1U, 1U}}) {
    Workspace workspace({.seed = seed, .stream = stream});
    workspace.Feed("x", Coins(100, 500));
    workspace.CreateNet(ParseNet(R"(name: "net" op {
        type: "FloatToFusedRandRowwiseQuantized" input: "x" output: "y"
        arg { name: "bitwidth" i: 1 } })"));
    for (int run = 0; run < 2; ++run) {
      workspace.RunNet("net");
      results.push_back(Decode(workspace.Fetch("y")));
    }
  }
  for (size_t i = 0; i < results.size(); ++i) {
    for (size_t j = 0; j < i; ++j) EXPECT_LT(Correlation(results[i], results[j], 0, 500), 5);
  }
}

// Stored seeds must go on giving the same bytes, so the digest changes only with a new format.
TEST(RandomNoiseTest, ASeedGivesTheSameBytesOnEveryTargetSystemAndThreadCount) {
  std::vector<Tensor> inputs;
  for (const Shape& shape : {Shape{50, 3}, Shape{300, 333}, Shape{5, 9001}, Shape{1, 150'001}}) {
    Tensor& x = inputs.emplace_back(DType::kFloat, shape);
    uint32_t state = 1;
    for (float& value : x.mutable_values<float>()) {
      state = state * 1664525U + 1013904223U;
      value = std::ldexp(static_cast<float>(state >> 8) - 5e6f, shape[1] == 3 ? -50 : -20);
    }
  }
  ForEachSimdTarget([&] {
    for (const int threads : {1, 3}) {
      uint64_t digest = 0xcbf29ce484222325U;  // FNV-1a.
      for (const Tensor& x : inputs) {
        for (const int bits : {1, 2, 4, 8}) {
          const Tensor rows = Encoder(x, bits, 7).Run(threads)[0];
          for (const uint8_t byte : rows.values<uint8_t>())
            digest = (digest ^ byte) * 0x100000001b3U;
        }
      }
      EXPECT_EQ(digest, 13406309415944848719U) << threads << " threads";
    }
  });
}

}  // namespace
}  // namespace doppio
