#include <gtest/gtest.h>

#include <cstring>
#include <numeric>

#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

// A table with the values that it stands for.
struct Table {
  std::string suffix;  // Of the operators' names.
  Tensor data, scale_bias;
  std::vector<double> values;
  int64_t width = 0;
};

Table PlainTable(DType dtype, int64_t rows, int64_t width) {
  Table table{"", RandomTensor({dtype, {rows, width}}, -1, 1), {}, {}, width};
  if (dtype == DType::kHalf) {
    for (const Half value : table.data.values<Half>()) table.values.push_back(ToFloat(value));
  } else {
    for (const float value : table.data.values<float>()) table.values.push_back(value);
  }
  return table;
}

Table CodedTable(int bits, bool fused, int64_t rows, int64_t bytes) {
  const int64_t row_bytes = bytes + (!fused ? 0 : bits == 8 ? 8 : 4);
  Table table{fused ? Text("Fused", bits, "BitRowwise") : "8BitsRowwise",
              RandomTensor({DType::kUint8, {rows, row_bytes}}, 0, 255),
              {},
              {},
              bytes * 8 / bits};
  const Tensor pairs = RandomTensor({DType::kFloat, {rows, 2}}, -0.01, 0.01);
  if (!fused) table.scale_bias = pairs;
  for (int64_t r = 0; r < rows; ++r) {
    uint8_t* row = &table.data.mutable_values<uint8_t>()[r * row_bytes];
    float pair[] = {pairs.values<float>()[2 * r], pairs.values<float>()[2 * r + 1]};
    if (bits < 8) {
      const Half halves[] = {ToHalf(pair[0]), ToHalf(pair[1])};
      std::memcpy(row + bytes, halves, sizeof halves);
      pair[0] = ToFloat(halves[0]);
      pair[1] = ToFloat(halves[1]);
    } else if (fused) {
      std::memcpy(row + bytes, pair, sizeof pair);
    }
    for (int64_t i = 0; i < table.width; ++i) {
      const int code = row[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
      table.values.push_back(double{pair[0]} * code + pair[1]);
    }
  }
  return table;
}

template <class Index>
void ExpectPooled(const Table& table, const std::string& pool,
                  const std::vector<int32_t>& lengths) {
  SCOPED_TRACE(Text(pool, table.suffix, " of ", table.data.type()));
  const int64_t count = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  const Tensor indices =
      RandomTensor({DTypeOf<Index>(), {count}}, 0, static_cast<double>(table.data.dim(0) - 1));
  const Tensor weights = RandomTensor({DType::kFloat, {count}}, -2, 2);
  const bool weighted = pool.starts_with("Weighted");
  std::vector<float> want;
  int64_t i = 0;
  for (const int32_t length : lengths) {
    std::vector<double> sum(table.width);
    for (const int64_t end = i + length; i < end; ++i) {
      const double* row = &table.values[indices.values<Index>()[i] * table.width];
      const double factor =
          (weighted ? weights.values<float>()[i] : 1.0) / (pool.ends_with("Mean") ? length : 1);
      for (int64_t j = 0; j < table.width; ++j) sum[j] += factor * row[j];
    }
    for (const double value : sum) want.push_back(static_cast<float>(value));
  }
  OpTester op("SparseLengths" + pool + table.suffix);
  op.Within(1e-4, 1e-5).Input("data", table.data);
  if (weighted) op.Input("weights", weights);
  op.Input("indices", indices).Input<int32_t>("lengths", {std::ssize(lengths)}, lengths);
  if (table.scale_bias.defined()) op.Input("scale_bias", table.scale_bias);
  op.Expect<float>("Y", {std::ssize(lengths), table.width}, want);
}

std::vector<Table> TablesOfEveryFormat(int64_t rows, int64_t units) {
  return {PlainTable(DType::kFloat, rows, units), PlainTable(DType::kHalf, rows, units),
          CodedTable(8, false, rows, units),      CodedTable(8, true, rows, units),
          CodedTable(4, true, rows, units),       CodedTable(2, true, rows, units)};
}

TEST(PooledLookupTest, MatchesReferenceForEveryFormatAndWidth) {
  for (const int64_t units :
       {1, 3, 4, 7, 8, 12, 16, 17, 27, 32, 39, 48, 53, 64, 72, 90, 111, 128, 129, 300}) {
    for (const Table& table : TablesOfEveryFormat(9, units)) {
      ExpectPooled<int32_t>(table, "WeightedSum", {3, 0, 1, 20, 2, 4});
      ExpectPooled<int64_t>(table, "Sum", {2, 0, 19});
    }
  }
}

TEST(PooledLookupTest, SumsAndAveragesWithEitherIndexType) {
  for (const Table& table : TablesOfEveryFormat(9, 20)) {
    ExpectPooled<int64_t>(table, "Sum", {3, 0, 1, 20});
    ExpectPooled<int32_t>(table, "Mean", {0, 5, 2});
    ExpectPooled<int64_t>(table, "Sum", {0, 0});
    ExpectPooled<int32_t>(table, "Sum", {});
  }
  ExpectPooled<int64_t>(CodedTable(8, false, 9, 20), "WeightedMean", {3, 0, 4});
}

TEST(PooledLookupTest, MatchesReferenceOnManyShortBags) {
  std::vector<int32_t> lengths;
  for (int32_t bag = 0; bag < 75; ++bag) lengths.push_back(bag == 20 ? 130 : bag * bag % 5);
  for (const int64_t units : {3, 8, 16, 27}) {
    for (const Table& table : TablesOfEveryFormat(9, units)) {
      ExpectPooled<int32_t>(table, "WeightedSum", lengths);
      ExpectPooled<int64_t>(table, "Mean", lengths);
    }
  }
}

TEST(PooledLookupTest, MatchesReferenceOnLongBagsAmongShortOnes) {
  std::vector<int32_t> lengths(150, 2);
  lengths[0] = 513, lengths[70] = 1100, lengths[71] = 512, lengths[149] = 1024;
  for (const Table& table : TablesOfEveryFormat(20, 5)) {
    if (table.data.dtype() != DType::kHalf) ExpectPooled<int32_t>(table, "Mean", lengths);
  }
}

TEST(PooledLookupTest, LongSumsDoNotDrift) {
  constexpr int32_t kCount = 200'000;
  const std::vector<int32_t> zeros(kCount);
  std::vector<float> weights(kCount, 1);
  std::fill_n(weights.begin(), kCount / 2, 3.0F);
  OpTester("SparseLengthsPositionalWeightedSum")
      .Within(0, 2e-5)
      .Input<float>("data", {1, 1}, {200.7F})
      .Input<float>("weights", {kCount}, weights)
      .Input<int32_t>("indices", {kCount}, zeros)
      .Input<int32_t>("lengths", {1}, {kCount})
      .Expect<float>("Y", {1, 1}, {200.7F * 2 * kCount});
  OpTester("SparseToDense")
      .Within(0, 2e-5)
      .Input<int32_t>("indices", {kCount}, zeros)
      .Input<float>("values", {kCount}, std::vector(kCount, 200.7F))
      .Expect<float>("Y", {1}, {200.7F * kCount});
}

TEST(PooledLookupTest, MatchesReferenceOnTablesBeyondTheCache) {
  const std::vector<int32_t> lengths(400, 21);
  ExpectPooled<int64_t>(PlainTable(DType::kFloat, 12000, 40), "Sum", lengths);
  ExpectPooled<int32_t>(PlainTable(DType::kHalf, 13000, 64), "Mean", lengths);
  ExpectPooled<int32_t>(CodedTable(8, true, 40000, 33), "WeightedSum", lengths);
}

TEST(PooledLookupTest, ChecksIndicesFarIntoALongLookup) {
  constexpr int64_t kBags = 3000, kCount = 7 * kBags;
  for (const int64_t position : {int64_t{4100}, kCount / 2, kCount - 1}) {
    std::vector<int32_t> indices(kCount, 4);
    indices[position] = INT32_MAX;
    OpTester("SparseLengthsSum")
        .Input("data", PlainTable(DType::kFloat, 5, 16).data)
        .Input<int32_t>("indices", {kCount}, indices)
        .Input<int32_t>("lengths", {kBags}, std::vector<int32_t>(kBags, 7))
        .ExpectError(Text("(at position ", position, ") is out of range [0, 5)"));
  }
}

TEST(PooledLookupTest, ChecksEveryIndex) {
  const Tensor table = CodedTable(8, true, 5, 16).data;
  for (const int64_t bad : {int64_t{-1}, int64_t{5}, int64_t{1} << 32}) {
    for (const auto& [count, position] : {std::pair(1, 0), {40, 0}, {40, 17}, {41, 40}}) {
      std::vector<int64_t> indices(count, 4);
      indices[position] = bad;
      OpTester("SparseLengthsSumFused8BitRowwise")
          .Input("data", table)
          .Input<int64_t>("indices", {count}, indices)
          .Input<int32_t>("lengths", {1}, {count})
          .ExpectError(Text("index ", bad, " (at position ", position, ") is out of range [0, 5)"));
    }
  }
  for (const Shape& shape : {Shape{0, 4}, Shape{2, 0}, Shape{2, 4}}) {
    OpTester("SparseLengthsSum")
        .RandomInput<float>("data", shape, 0, 1)
        .Input<int32_t>("indices", {1}, {-7})
        .Input<int32_t>("lengths", {1}, {1})
        .ExpectError("index -7");
  }
}

TEST(PooledLookupTest, ChecksLengthsAndWeights) {
  const auto sum = [](const std::vector<int32_t>& lengths) {
    return OpTester("SparseLengthsSum")
        .RandomInput<float>("data", {3, 2}, 0, 1)
        .Input<int32_t>("indices", {2}, {0, 1})
        .Input<int32_t>("lengths", {std::ssize(lengths)}, lengths);
  };
  sum({2, 1}).ExpectError("the lengths sum to 3 but there are 2 indices");
  sum({}).ExpectError("the lengths sum to 0 but there are 2 indices");
  sum({3, -1}).ExpectError("length -1 (at position 1) is negative");
  OpTester("LengthsWeightedSum")
      .Input<float>("data", {2}, {1, 2})
      .Input<float>("weights", {1}, {1})
      .Input<int32_t>("lengths", {1}, {2})
      .ExpectError("1 weights for 2 rows");
}

TEST(PooledLookupTest, RejectsTablesOfTheWrongForm) {
  const auto lookup = [](const char* type, const TensorType& table) {
    return OpTester(type)
        .Input("data", RandomTensor(table, 0, 9))
        .Input<int32_t>("indices", {1}, {0})
        .Input<int32_t>("lengths", {1}, {1});
  };
  const char* const fused = "SparseLengthsSumFused8BitRowwise";
  lookup(fused, {DType::kUint8, {2, 7}}).ExpectError("data");
  lookup(fused, {DType::kUint8, {2, 12}, {}, RowFormat::k4Bit}).ExpectError("4");
  lookup(fused, {DType::kUint8, {12}}).ExpectError("must form a matrix");
  lookup("SparseLengthsSum", {DType::kFloat, {}}).ExpectError("must have a first axis");
  lookup("SparseLengthsSum8BitsRowwise", {DType::kUint8, {2, 4}})
      .Input<float>("scale_bias", {1, 2}, {1, 0})
      .ExpectError("scale_bias must be [2, 2]");
}

TEST(PooledLookupTest, PoolsConsecutiveRowsOfAnyRank) {
  OpTester("LengthsSum")
      .Input<float>("data", {3, 1, 2}, {1, 2, 3, 4, 5, 6})
      .Input<int32_t>("lengths", {3}, {2, 0, 1})
      .Expect<float>("Y", {3, 1, 2}, {4, 6, 0, 0, 5, 6});
  OpTester("LengthsMean")
      .Input<float>("data", {3}, {1, 2, 3})
      .Input<int32_t>("lengths", {2}, {2, 1})
      .Expect<float>("Y", {2}, {1.5, 3});
}

TEST(PooledLookupTest, WeighsByPositionInTheBag) {
  const auto op = [](int32_t first, int32_t second) {
    return OpTester("SparseLengthsPositionalWeightedSum")
        .Input<float>("data", {2}, {1, 2})
        .Input<float>("weights", {2}, {3, 4})
        .Input<int32_t>("indices", {3}, {0, 1, 1})
        .Input<int32_t>("lengths", {2}, {first, second});
  };
  op(2, 1).Expect<float>("Y", {2}, {11, 6});
  op(3, 0).ExpectError("a bag has 3 indices but there are only 2 weights");
}

TEST(PooledLookupTest, WeighsByPositionInManyShortBags) {
  const std::vector<float> weights = {1, 10, 100, 1000};
  std::vector<int32_t> lengths, indices;
  std::vector<float> want;
  for (int32_t bag = 0; bag < 50; ++bag) {
    want.push_back(0);
    for (int32_t k = 0; k < bag * bag % 5; ++k) {
      want.back() += weights[k] * static_cast<float>(1 + indices.emplace_back((bag + k) % 3));
    }
    lengths.push_back(bag * bag % 5);
  }
  OpTester("SparseLengthsPositionalWeightedSum")
      .Input<float>("data", {3}, {1, 2, 3})
      .Input<float>("weights", {4}, weights)
      .Input<int32_t>("indices", {std::ssize(indices)}, indices)
      .Input<int32_t>("lengths", {50}, lengths)
      .Expect<float>("Y", {50}, want);
}

TEST(PooledLookupTest, GathersAndDecodesFusedRows) {
  const Table table = CodedTable(8, true, 3, 19);
  std::vector<float> want;
  for (const int row : {2, 0, 2}) {
    for (int i = 0; i < 19; ++i) want.push_back(static_cast<float>(table.values[row * 19 + i]));
  }
  OpTester("GatherFused8BitRowwise")
      .Within(1e-6)
      .Input("data", table.data)
      .Input<int64_t>("indices", {3}, {2, 0, 2})
      .Expect<float>("Y", {3, 19}, want);
}

}  // namespace
}  // namespace doppio
