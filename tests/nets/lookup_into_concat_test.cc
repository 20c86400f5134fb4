#include <gtest/gtest.h>

#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

// Joins the results of two like operators along an axis, so that they write with gaps.
void ExpectJoinedResults(const std::string& op, const Shape& table, int axis) {
  SCOPED_TRACE(Text(op, " of ", table, " along ", axis));
  const std::string net = Text(
      "op { input: 'left' ", op, " output: 'a' } op { input: 'right' ", op, " output: 'b' }",
      "op { type: 'Concat' input: ['a', 'b'] output: ['y', 'sizes'] arg { name: 'axis' i: ", axis,
      " } } external_output: 'y'");
  TensorMap inputs = {{"left", RandomTensor({DType::kFloat, table}, -1, 1, 1)},
                      {"right", RandomTensor({DType::kFloat, table}, -1, 1, 2)},
                      {"indices", MakeTensor<int32_t>({5}, {0, 1, 2, 3, 1})}};
  if (op.find("lengths") != std::string::npos) {
    inputs["lengths"] = MakeTensor<int32_t>({3}, {2, 0, 3});
  }
  ExpectRewriteKeepsResults(net, {}, inputs);
}

TEST(LookupIntoConcatTest, PooledRowsLandBetweenTheirNeighbours) {
  const std::string op = "type: 'SparseLengthsSum' input: ['indices', 'lengths']";
  for (const int64_t width : {1, 5, 16, 37, 150}) {
    ExpectJoinedResults(op, {4, width}, 1);
    ExpectJoinedResults(op, {4, 3, width}, 2);
  }
  ExpectJoinedResults(op, {4}, 0);
}

TEST(LookupIntoConcatTest, GatheredSlicesLandBetweenTheirNeighbours) {
  const std::string op = "type: 'BatchGather' input: 'indices'";
  for (const int64_t batch : {1, 9}) {
    ExpectJoinedResults(op, {batch, 40}, 1);
    ExpectJoinedResults(op, {batch, 4, 3}, 2);
  }
  ExpectJoinedResults("type: 'Gather' input: 'indices'", {4, 7}, 1);
}

}  // namespace
}  // namespace doppio
