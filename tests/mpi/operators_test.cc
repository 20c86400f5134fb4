#include <algorithm>
#include <cmath>

#include "doppio/detail/random_tensor.h"
#include "tests/mpi/ranks.h"

namespace doppio {
namespace {

// Each rank can make any rank's tensor. Strings differ in length.
Tensor Sample(const TensorType& type, int rank) {
  if (type.dtype != DType::kString) return RandomTensor(type, 0, 100, static_cast<uint64_t>(rank));
  Tensor tensor(type);
  size_t length = 0;
  for (std::string& text : tensor.mutable_values<std::string>()) {
    text.assign(length++ * static_cast<size_t>(rank + 1) % 23, static_cast<char>('a' + rank));
  }
  return tensor;
}

// The same part of every rank's sample, end to end, as a tensor of this shape.
Tensor Joined(const TensorType& type, int ranks, Range part, const Shape& shape) {
  Tensor joined({type.dtype, shape, type.quantization});
  for (int64_t rank = 0; rank < ranks; ++rank) {
    const Tensor sample = Sample(type, static_cast<int>(rank));
    const Range place{rank * part.size(), (rank + 1) * part.size()};
    if (type.dtype == DType::kString) {
      std::ranges::copy(part.Of(sample.values<std::string>()),
                        place.Of(joined.mutable_values<std::string>()).begin());
    } else {
      const auto width = static_cast<int64_t>(SizeOf(type.dtype));
      std::ranges::copy(part.Of(sample.bytes(), width),
                        place.Of(joined.mutable_bytes(), width).begin());
    }
  }
  return joined;
}

TEST_F(RanksTest, MovesEveryKindOfTensor) {
  const Shape shape{2 * size, 3};
  const TensorType types[] = {
      {DType::kFloat, {size, 70001}},
      {DType::kDouble, shape},
      {DType::kHalf, shape},
      {DType::kBool, shape},
      {DType::kInt64, {size, 0}},
      {DType::kString, shape},
      {DType::kUint8, shape, Quantization::PerTensor(0.5f, 3)},
      {DType::kInt16, shape, Quantization::PerChannel({1, 2, 3}, {4, 5, 6}, 1)}};
  for (const TensorType& type : types) {
    SCOPED_TRACE(ToString(type));
    workspace.Feed("x", Sample(type, rank));
    workspace.RunNetOnce(NetSpec{
        .ops = {{"MPIBroadcast", {"world", "x"}, {"roots"}, {Int("root", last)}},
                {"MPIAllgather", {"world", "x"}, {"all"}},
                {"SendTensor", {"world", "x"}, {}, {Int("dst", (rank + 1) % size), Int("tag", 0)}},
                {"ReceiveTensor", {"world", "x"}, {"neighbours"}},
                {"AllToAll", {"world", "x"}, {"x"}}}});
    Expect("roots", Sample(type, last));
    Expect("all", Joined(type, size, {0, type.size()}, {size * type.shape[0], type.shape[1]}));
    Expect("neighbours", Sample(type, (rank + last) % size));
    const int64_t part = type.size() / size;
    Expect("x", Joined(type, size, {rank * part, (rank + 1) * part}, type.shape));
  }
}

TEST_F(RanksTest, BroadcastsSeveralTensorsWithTheRootsQuantization) {
  const auto codes = [](int of) {
    return Sample({DType::kInt8, {5}, Quantization::PerTensor(1 + static_cast<float>(of), of)}, of);
  };
  workspace.Feed("a", codes(rank));
  Feed("b", {own, 7});
  Run({"Broadcast", {"world", "a", "b"}, {"a", "b"}});
  Expect("a", codes(0));
  Expect("b", {0, 7});
}

TEST_F(RanksTest, AllgatherIsFlatAndGoesRankByRank) {
  workspace.Feed("a", Tensor::From<float>({own, 10}, {1, 2}));
  Feed("b", {20, -own});
  Run({"Allgather", {"world", "a", "b"}, {"y"}});
  std::vector<float> expected;
  for (int i = 0; i < size; ++i) {
    expected.insert(expected.end(), {static_cast<float>(i), 10, 20, static_cast<float>(-i)});
  }
  Expect("y", expected);
}

TEST_F(RanksTest, AllreduceSumsOverRanksAndInputsInEveryType) {
  for (const DType dtype : {DType::kFloat, DType::kDouble, DType::kHalf, DType::kBool, DType::kInt8,
                            DType::kUint16, DType::kInt32, DType::kInt64}) {
    SCOPED_TRACE(ToString(dtype));
    // Sums of 100 wrap in int8, and 70 elements are more than a vector.
    const auto filled = [&](int value) {
      Tensor tensor(dtype, {70});
      DispatchNumeric(dtype, [&]<class T>(T) {
        for (T& element : tensor.mutable_values<T>()) {
          if constexpr (std::is_same_v<T, Half>) {
            element = ToHalf(static_cast<float>(value));
          } else {
            element = static_cast<T>(value);
          }
        }
      });
      return tensor;
    };
    workspace.Feed("a", filled(100));
    workspace.Feed("b", filled(rank));
    Run({"Allreduce", {"world", "a", "b"}, {"a", "b"}});
    Expect("a", filled(100 * size + size * last / 2));
    Expect("b", workspace.Fetch("a"));
  }
}

TEST_F(RanksTest, ReduceGivesTheSumToTheRootAlone) {
  Feed("x", {own, 1});
  Run({"MPIReduce", {"world", "x"}, {"y"}, {Int("root", last)}});
  Expect("y", rank == last ? std::vector{rank_sum, ranks} : std::vector<float>(2));
}

TEST_F(RanksTest, ReduceScatterPutsUnequalSharesAtTheFront) {
  std::vector<int32_t> counts;
  std::vector<float> x;
  for (int i = 0; i < size; ++i) {
    counts.push_back(i == last ? 5 : i);
    x.resize(x.size() + static_cast<size_t>(counts.back()), static_cast<float>(i + 1));
  }
  Feed("x", x);
  workspace.Feed("counts", Tensor::From<int32_t>(counts, {size}));
  Run({"ReduceScatter", {"world", "x", "counts"}, {"y"}});
  Run({"ReduceScatter", {"world", "x", "counts"}, {"x", "counts"}});
  std::fill_n(x.begin(), counts[static_cast<size_t>(rank)], (own + 1) * ranks);
  Expect("y", x);
  Expect("x", x);
  Expect("counts", Tensor::From<int32_t>(counts, {size}));
}

TEST_F(RanksTest, ReceiveSelectsByWorldSourceAndTag) {
  const int next = (rank + 1) % size, previous = (rank + last) % size;
  const auto scalar = [](int32_t value) { return Tensor::From<int32_t>({value}, {}); };
  Run({"CloneCommonWorld", {"world"}, {"clone"}});
  workspace.Feed("next", scalar(next));
  float value = 0;
  for (const auto& [world, tag] : {std::pair("clone", 2), {"world", 1}, {"world", 2}}) {
    Feed("x", {++value});
    workspace.Feed("tag", scalar(tag));
    Run({"MPISendTensor", {world, "x", "next", "tag"}, {}, {Int("raw_buffer", 1)}});
  }
  Run({"MPIReceiveTensor", {"world", "x"}, {"x"}, {Int("src", previous), Int("tag", 2)}});
  Expect("x", {3});
  Run({"MPIReceiveTensor", {"world", "x"}, {"x", "src", "tag"}, {Int("raw_buffer", 1)}});
  Expect("x", {2});
  Expect("src", scalar(previous));
  Expect("tag", scalar(1));
  Feed("x", {0, 0});
  ExpectFailure(
      {"ReceiveTensor", {"clone", "x"}, {"x"}, {Int("raw_buffer", 1), Int("src", previous)}},
      "expected float[2] but rank");
}

TEST_F(RanksTest, RunsANetWrittenForGloo) {
  Feed("x", {1});
  workspace.RunNetOnce(NetSpec{
      .ops = {{"FileStoreHandlerCreate", {}, {"store"}, {Argument::String("path", "unused")}},
              {"CreateCommonWorld", {"store"}, {"w"}, {Int("size", size), Int("rank", rank)}},
              {"Barrier", {"w"}, {}, {Argument::String("status_blob", "status")}, "", "GLOO"},
              {"Allreduce", {"w", "x"}, {"x"}, {Int("gpu_direct", 0)}, "", "GLOO"},
              {"DestroyCommonWorld", {"w"}, {"w"}}}});
  Expect("x", {ranks});
  ExpectFailure({"Barrier", {"w"}}, "has been destroyed");
}

TEST_F(RanksTest, RefusesWhatItCannotDo) {
  Feed("x", {1, 2, 3});
  workspace.Feed("counts",
                 Tensor::From<int32_t>(std::vector(static_cast<size_t>(size), 7), {size}));
  workspace.Feed("q", Sample({DType::kInt8, {1}, Quantization::PerChannel({1}, {0}, 0)}, 0));
  ExpectFailure({"Broadcast", {"world", "x"}, {"x"}, {Int("root", size)}}, "root must be a rank");
  ExpectFailure({"Allreduce", {"world", "x", "x"}, {"y"}}, "an output for each");
  ExpectFailure({"Allreduce", {"world", "q"}, {"y"}}, "must be any numeric type");
  ExpectFailure({"MPIAllgather", {"world", "q"}, {"y"}}, "per channel along axis 0");
  ExpectFailure({"ReduceScatter", {"world", "x", "counts"}, {"y"}}, "add up to the 3 elements");
  ExpectFailure({"SendTensor", {"world", "x"}}, "it needs dst and tag");
  ExpectFailure({"ReceiveTensor", {"world", "x"}, {"y"}, {Int("src", rank)}}, "no such tensor");
  ExpectFailure({"CreateCommonWorld", {}, {"w"}, {Int("size", 9)}}, "`mpirun -n 9`");
  ExpectFailure({"CompressedAllreduce", {"world", "x"}, {"y"}, {Int("bitwidth", 3)}},
                "1, 2, 4 or 8");
}

class CompressedTest : public RanksTest {
 protected:
  std::vector<float> Estimate(int bits) {
    Run({"CompressedAllreduce", {"world", "x"}, {"y"}, {Int("bitwidth", bits)}});
    return Floats(workspace.Fetch("y"));
  }
  static std::vector<float> Floats(const Tensor& tensor) {
    return {tensor.values<float>().begin(), tensor.values<float>().end()};
  }
};

TEST_F(CompressedTest, IsCloseAndTheSameOnAllRanksAtAwkwardSizes) {
  int bits = 8;
  for (const int64_t count : {0, 1, 3, 1023, 1024, 4097, 8192, 20011, 300007}) {
    // Far from zero, so that padding with zeros would show.
    workspace.Feed("x",
                   RandomTensor({DType::kFloat, {count}}, 50, 51, static_cast<uint64_t>(rank)));
    Run({"Allreduce", {"world", "x"}, {"exact"}});
    const std::vector<float> exact = Floats(workspace.Fetch("exact")), y = Estimate(bits);
    const float step = 1 / static_cast<float>((1 << bits) - 1);
    // A step from each other rank, and one of the sum's range.
    const float bound = (2 * ranks - 1) * step + 1e-3f;
    EXPECT_TRUE(
        std::ranges::equal(y, exact, [&](float a, float b) { return std::abs(a - b) < bound; }))
        << count << " at " << bits << " bits";
    Run({"Broadcast", {"world", "y"}, {"y"}});
    Expect("y", y);
    bits = bits == 1 ? 8 : bits / 2;
  }
}

// Every row has the extremes 0 and 1, and otherwise 0.25. At one bit, each other rank then adds 1
// with a chance of a quarter. The extremes make the last rounding's levels 0 and `size`.
TEST_F(CompressedTest, IsUnbiasedWithFreshNoiseInEachRun) {
  std::vector<float> x(64 << 10, 0.25f);
  for (size_t i = 0; i < x.size(); i += 64) x[i] = 0, x[i + 1] = 1;
  Feed("x", x);
  for (const int bits : {1, 2, 4, 8}) {
    const std::vector<float> y = Estimate(bits), again = Estimate(bits);
    EXPECT_TRUE(y != again);
    double error = 0, squares = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      const double difference = y[i] - ranks * x[i];
      error += difference;
      squares += difference * difference;
    }
    EXPECT_LT(std::abs(error), 5 * std::sqrt(squares)) << bits << " bits";
  }
}

// Values lie halfway between two of a rank's 8-bit levels, so each rank that sends adds a variance
// of a quarter step squared; equal noise would add up to the square of their number instead. The
// extremes cancel between ranks, which leaves the last rounding fine steps.
TEST_F(CompressedTest, RanksDrawIndependentNoiseUnderOneSeed) {
  if (size < 4) GTEST_SKIP() << "each share has at most one sender";
  std::vector<float> x(64 << 10, 127.5f);
  for (size_t i = 0; i < x.size(); i += 1024) {
    x[i + static_cast<size_t>(rank % 2)] = 0;
    x[i + static_cast<size_t>(1 - rank % 2)] = 255;
  }
  Feed("x", x);
  double squares = 0;
  for (const float y : Estimate(8)) squares += std::pow(y - 127.5 * ranks, 2);
  EXPECT_NEAR(squares / static_cast<double>(x.size()), (ranks - 1) / 4, 0.03);
}

TEST_F(CompressedTest, ASeedFixesTheResultForAnyThreadCount) {
  const Tensor x = RandomTensor({DType::kFloat, {200001}}, -1, 1, static_cast<uint64_t>(rank));
  std::vector<float> results[2];
  for (const int threads : {1, 2}) {
    Workspace fresh({.pool = std::make_shared<ThreadPool>(threads), .seed = 5});
    fresh.CreateBlob("world") = workspace.GetBlob("world");
    fresh.Feed("x", x.Clone());
    fresh.RunOperatorOnce({"CompressedAllreduce", {"world", "x"}, {"x"}, {Int("bitwidth", 2)}});
    results[threads - 1] = Floats(fresh.Fetch("x"));
  }
  EXPECT_TRUE(results[0] == results[1]);
}

}  // namespace
}  // namespace doppio
