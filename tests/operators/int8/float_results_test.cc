#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "doppio/testing/op_tester.h"

// Products that write floats.

namespace doppio {
namespace {

Tensor Weights(const Shape& shape) {
  std::vector<float> scales;
  for (int64_t i = 0; i < shape[0]; ++i) scales.push_back(0.001F * static_cast<float>(1 + i % 7));
  const auto quantization = Quantization::PerChannel(scales, std::vector<int32_t>(shape[0], 3), 0);
  return RandomTensor({DType::kInt8, shape, quantization}, -128, 127, 1);
}

// Row `i` of `x`, which has the depth of `w`, times output `n` of `w`.
double Dot(const std::vector<double>& x, int64_t i, const Tensor& w, int64_t n) {
  const int64_t depth = w.size() / w.dim(0);
  double sum = 0;
  for (int64_t k = 0; k < depth; ++k)
    sum += x[i * depth + k] * (w.values<int8_t>()[n * depth + k] - 3);
  return sum * w.quantization().scales()[n];
}

struct Size {
  int64_t rows, depth, outputs;
};
constexpr Size kSizes[] = {{0, 4, 3}, {1, 1, 1}, {5, 19, 33}, {101, 16, 70}, {2, 70001, 3}};

TEST(FloatResultsTest, Int8FCWritesItsSumsWithTheBiasUnrounded) {
  for (const auto [rows, depth, outputs] : kSizes) {
    const Tensor x =
        RandomTensor({DType::kUint8, {rows, depth}, Quantization::PerTensor(0.5, 100)}, 0, 255, 2);
    const Tensor w = Weights({outputs, depth}),
                 b = RandomTensor({DType::kFloat, {outputs}}, -1, 1, 3);
    std::vector<double> real;
    for (const uint8_t code : x.values<uint8_t>()) real.push_back(0.5 * (code - 100));
    std::vector<float> want;
    for (int64_t i = 0; i < rows * outputs; ++i) {
      const double sum = Dot(real, i / outputs, w, i % outputs) + b.values<float>()[i % outputs];
      want.push_back(std::max(0.0F, static_cast<float>(sum)));
    }
    OpTester("Int8FCRelu")
        .Arg("dequantize_output", 1)
        .Input("X", x)
        .Input("W", w)
        .Input("B", b)
        .Within(1e-5, 1e-5)
        .Expect<float>("Y", {rows, outputs}, want);
  }
}

TEST(FloatResultsTest, Int8ConvWritesFloatsInEitherOrderAndInGroups) {
  const auto unit = Quantization::PerTensor(0.5, 0);
  for (const char* order : {"NCHW", "NHWC"}) {
    const bool planar = order[1] == 'C';
    const Shape map = planar ? Shape{1, 2, 1, 2} : Shape{1, 1, 2, 2};
    OpTester("Int8Conv")
        .Arg("dequantize_output", 1)
        .Arg("order", order)
        .Arg("group", 2)
        .Input("X", MakeTensor<uint8_t>(map, {2, 4, 6, 8}, unit))
        .Input("W", MakeTensor<int8_t>({2, 1, 1, 1}, {2, -20}, unit))
        .Expect<float>(
            "Y", map,
            planar ? std::vector<float>{1, 2, -30, -40} : std::vector<float>{1, -20, 3, -40});
  }
}

TEST(FloatResultsTest, DynamicInt8FCGivesEachRowItsOwnRange) {
  for (const auto [rows, depth, outputs] : kSizes) {
    // Each row spans 255 steps of its own power of two, and so is quantized exactly.
    const Tensor codes = RandomTensor({DType::kUint8, {rows, depth}}, 0, 255, 2),
                 w = Weights({outputs, depth});
    std::vector<double> real;
    for (int64_t i = 0; i < rows * depth; ++i) {
      const int64_t row = i / depth, code = i % depth == 0   ? 255
                                            : i % depth == 1 ? 0
                                                             : codes.values<uint8_t>()[i];
      real.push_back(
          std::ldexp(static_cast<double>(code - row * 37 % 256), static_cast<int>(-8 - row % 9)));
    }
    std::vector<float> want;
    for (int64_t i = 0; i < rows * outputs; ++i)
      want.push_back(static_cast<float>(Dot(real, i / outputs, w, i % outputs)));
    OpTester("DynamicInt8FC")
        .Input<float>("X", {rows, depth}, {real.begin(), real.end()})
        .Input("W", w)
        .Within(1e-5, 1e-5)
        .Expect<float>("Y", {rows, outputs}, want);
  }
}

TEST(FloatResultsTest, DynamicInt8FCKeepsAFaultToItsRow) {
  OpTester("DynamicInt8FC")
      .Input<float>("X", {4, 2}, {kNan, 1, 0, 0, 2, -kInf, 0, 255})
      .Input("W", MakeTensor<int8_t>({1, 2}, {1, 2}, Quantization::PerTensor(1, 0)))
      .Input<float>("B", {1}, {0.5})
      .Within(1e-4)
      .Expect<float>("Y", {4, 1}, {kNan, 0.5, kNan, 510.5});
}

}  // namespace
}  // namespace doppio
