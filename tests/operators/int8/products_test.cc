#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "doppio/doppio.h"
#include "reference.h"

namespace doppio {
namespace {

// All scales here are powers of two and all sums fit a float, so results must be exact.
const Quantization kInput = Steps(0.5F, 117);
constexpr float kWeightScale = 0.25F;

// Without VNNI, the last two take the byte product: as they are, and with some pairs split off.
enum class Weights {
  kCentred,
  kOffCentre,
  kLowestZero,
  kHighestZero,
  kSigned,
  kPerChannel,
  kSevenBits,
  kOutliers
};
constexpr Weights kAllWeights[] = {Weights::kCentred,     Weights::kOffCentre, Weights::kLowestZero,
                                   Weights::kHighestZero, Weights::kSigned,    Weights::kPerChannel,
                                   Weights::kSevenBits,   Weights::kOutliers};

Tensor RandomWeights(const Shape& shape, Weights kind, int output_axis = 0) {
  if (kind == Weights::kSigned) {
    return RandomTensor({DType::kInt8, shape, Steps(kWeightScale, -3)}, -128, 127, 2);
  }
  if (kind == Weights::kSevenBits || kind == Weights::kOutliers) {
    const int32_t zero_point = kind == Weights::kSevenBits ? 128 : 125;
    Tensor w = RandomTensor({DType::kUint8, shape, Steps(kWeightScale, zero_point)}, 64, 192, 2);
    const std::span<uint8_t> codes = w.mutable_values<uint8_t>();
    for (size_t i = 37; kind == Weights::kOutliers && i + 2 < codes.size(); i += 4099) {
      std::fill_n(&codes[i], 3, i % 2 == 0 ? 255 : 0);
    }
    return w;
  }
  if (kind != Weights::kPerChannel) {
    const std::array zero_points{128, 101, 0, 255};
    return RandomCodes(shape, Steps(kWeightScale, zero_points[static_cast<size_t>(kind)]), 2);
  }
  std::vector<float> scales;
  std::vector<int32_t> zero_points;
  for (int i = 0; i < shape[output_axis]; ++i) {
    scales.push_back(i % 3 == 0 ? kWeightScale : kWeightScale / 2);
    zero_points.push_back(90 + i * 7 % 80);
  }
  return RandomCodes(shape, Quantization::PerChannel(scales, zero_points, output_axis), 2);
}

Tensor RandomBias(int64_t outputs) {
  return RandomTensor({DType::kInt32, {outputs}, Steps(kInput.scale() * kWeightScale, 0)}, -9000,
                      9000, 3);
}

// Each output's sum begins as its bias.
std::vector<double> BiasSums(const Shape& shape, const Tensor& w, const Tensor& bias) {
  const std::span<const float> scales = w.quantization().scales();
  std::vector<double> sums;
  for (int64_t i = 0; i < shape.size(); ++i) {
    const int64_t output = i % shape.back();
    sums.push_back(bias.values<int32_t>()[output] * double{kInput.scale()} *
                   scales[output % std::ssize(scales)]);
  }
  return sums;
}

// A scale at which the largest results saturate, and most do not.
Quantization OutputFor(const std::vector<double>& sums) {
  double largest = 1;
  for (const double sum : sums) largest = std::max(largest, std::abs(sum));
  return Steps(static_cast<float>(std::exp2(std::floor(std::log2(largest)) - 7)), 121);
}

// The default engine takes per-tensor uint8 weights only. With scales that are powers of two, it
// halves each sum with ties upward, and then rounds the rest of the way.
Tensor Requantized(const Shape& shape, std::vector<double> sums, Weights kind, bool relu = false) {
  const Quantization output = OutputFor(sums);
  const double step = kInput.scale() * kWeightScale, scale = step / output.scale();
  if (kind == Weights::kSigned || kind == Weights::kPerChannel || scale >= 0.5 || scale < 0x1p-16) {
    return Quantized(shape, sums, output, relu);
  }
  for (double& sum : sums) sum = std::floor(sum / step / 2 + 0.5) * 2 * step;
  return Quantized(shape, sums, output, relu, Ties::kAway);
}

struct ConvCase {
  Shape x;  // NHWC.
  int64_t outputs, group = 1;
  std::array<int64_t, 2> kernel{1, 1}, stride{1, 1}, dilation{1, 1};
  std::array<int64_t, 4> pads{};
};

void ExpectConvolves(const ConvCase& c, Weights kind, bool nchw = false) {
  SCOPED_TRACE(Text(c.x, " to ", c.outputs, ", weights ", static_cast<int>(kind)));
  const int64_t inputs = c.x[3] / c.group;
  const Tensor x = RandomCodes(c.x, kInput);
  const Tensor w = RandomWeights({c.outputs, c.kernel[0], c.kernel[1], inputs}, kind);
  const Tensor bias = RandomBias(c.outputs);
  Shape shape{c.x[0], 0, 0, c.outputs};
  for (int i = 0; i < 2; ++i) {
    const int64_t padded = c.x[i + 1] + c.pads[i] + c.pads[i + 2];
    shape[i + 1] = (padded - (c.kernel[i] - 1) * c.dilation[i] - 1) / c.stride[i] + 1;
  }
  const std::vector<double> xs = RealValues(x), ws = RealValues(w);
  std::vector<double> sums = BiasSums(shape, w, bias);
  const int64_t taps = c.kernel[0] * c.kernel[1];
  for (int64_t i = 0; i < shape.size(); ++i) {
    const int64_t output = i % c.outputs, pixel = i / c.outputs;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t row =
          pixel / shape[2] % shape[1] * c.stride[0] + tap / c.kernel[1] * c.dilation[0] - c.pads[0];
      const int64_t column =
          pixel % shape[2] * c.stride[1] + tap % c.kernel[1] * c.dilation[1] - c.pads[1];
      if (row < 0 || row >= c.x[1] || column < 0 || column >= c.x[2]) continue;
      const int64_t at = ((pixel / shape[2] / shape[1] * c.x[1] + row) * c.x[2] + column) * c.x[3] +
                         output / (c.outputs / c.group) * inputs;
      for (int64_t k = 0; k < inputs; ++k) {
        sums[i] += xs[at + k] * ws[(output * taps + tap) * inputs + k];
      }
    }
  }
  const bool relu =
      kind == Weights::kSigned || kind == Weights::kCentred || kind == Weights::kOutliers;
  const Tensor want = Requantized(shape, sums, kind, relu);
  Int8Tester(relu ? "Int8ConvRelu" : "Int8Conv", want.quantization())
      .Arg("order", nchw ? "NCHW" : "NHWC")
      .Arg("group", c.group)
      .Ints("kernels", {c.kernel.begin(), c.kernel.end()})
      .Ints("strides", {c.stride.begin(), c.stride.end()})
      .Ints("dilations", {c.dilation.begin(), c.dilation.end()})
      .Ints("pads", {c.pads.begin(), c.pads.end()})
      .Input("X", nchw ? ToNchw(x) : x)
      .Input("W", nchw ? ToNchw(w) : w)
      .Input("B", bias)
      .Expect("Y", nchw ? ToNchw(want) : want);
}

void ExpectMultiplies(int64_t rows, int64_t depth, int64_t outputs, Weights kind) {
  SCOPED_TRACE(Text(rows, " x ", depth, " x ", outputs, ", weights ", static_cast<int>(kind)));
  const Tensor x = RandomCodes({rows, depth}, kInput);
  const Tensor w = RandomWeights({outputs, depth}, kind);
  const Tensor bias = RandomBias(outputs);
  const std::vector<double> xs = RealValues(x), ws = RealValues(w);
  std::vector<double> sums = BiasSums({rows, outputs}, w, bias);
  for (int64_t i = 0; i < rows * outputs; ++i) {
    for (int64_t k = 0; k < depth; ++k) {
      sums[i] += xs[i / outputs * depth + k] * ws[i % outputs * depth + k];
    }
  }
  const Tensor want = Requantized({rows, outputs}, sums, kind);
  Int8Tester("Int8FC", want.quantization())
      .Input("X", x)
      .Input("W", w)
      .Input("B", bias)
      .Expect("Y", want);
}

TEST(Int8FcTest, MatchesReferenceOnEveryTileShape) {
  size_t turn = 0;
  for (const int64_t rows : {0, 1, 2, 3, 4, 5, 6, 7, 11, 13, 50}) {
    for (const int64_t outputs : {1, 16, 17, 40, 64, 81, 130}) {
      ++turn;
      ExpectMultiplies(rows, 1 + static_cast<int64_t>(turn * 13 % 71), outputs,
                       kAllWeights[turn % std::size(kAllWeights)]);
    }
  }
}

TEST(Int8FcTest, SplitsLargeProductsByRowsAndByColumns) {
  ExpectMultiplies(2500, 18, 33, Weights::kOffCentre);
  ExpectMultiplies(7, 301, 700, Weights::kPerChannel);
  ExpectMultiplies(150, 260, 520, Weights::kCentred);
  ExpectMultiplies(9, 301, 203, Weights::kOutliers);
}

TEST(Int8FcTest, ExtremeCodesDoNotSaturateTheSum) {
  const std::vector<uint8_t> highest(128, 255), lowest(128, 0);
  for (const int32_t zero_point : {0, 128, 255}) {
    for (const auto& w : {highest, lowest}) {
      const double sum = 128.0 * 255 * (w[0] - zero_point);
      Int8Tester("Int8FC", Steps(65536, 128))
          .Input<uint8_t>("X", {1, 128}, highest, Steps(1, 0))
          .Input<uint8_t>("W", {1, 128}, w, Steps(1, zero_point))
          .Expect("Y", Quantized({1, 1}, {sum}, Steps(65536, 128)));
    }
  }
}

// Output n has the weight w[n] everywhere, so its sum is depth * 255 * (w[n] - zero point).
TEST(Int8ConvTest, SumsMayExceed32Bits) {
  const std::vector<uint8_t> w{255, 0, 200};
  for (const auto& [height, channels] : {std::pair{1, 70001}, {3, 33000}, {1001, 70}}) {
    const int64_t depth = height * channels;
    std::vector<uint8_t> codes;
    for (const uint8_t code : w) codes.insert(codes.end(), depth, code);
    for (const int32_t zero_point : {0, 255}) {
      std::vector<double> sums;
      for (int i = 0; i < 6; ++i)
        sums.push_back(255.0 * static_cast<double>(depth) * (w[i % 3] - zero_point));
      const Quantization output = Steps(0x1p26F, 128);
      Int8Tester("Int8Conv", output)
          .Arg("order", "NHWC")
          .Input<uint8_t>("X", {2, height, 1, channels}, std::vector<uint8_t>(2 * depth, 255),
                          Steps(1, 0))
          .Input<uint8_t>("W", {3, height, 1, channels}, codes, Steps(1, zero_point))
          .Expect("Y", Quantized({2, 1, 1, 3}, sums, output));
    }
  }
}

TEST(Int8ConvTest, ABiasNearItsLimitDoesNotWrap) {
  for (const int64_t group : {1, 2}) {
    const auto conv = [group](const Quantization& output) {
      return Int8Tester("Int8Conv", output)
          .Arg("order", "NHWC")
          .Arg("group", group)
          .Input<uint8_t>("X", {1, 1, 1, group}, std::vector<uint8_t>(group, 10), Steps(1, 0))
          .Input<uint8_t>("W", {2, 1, 1, 1}, {133, 123}, Steps(1, 128));
    };
    conv(Steps(0x1p25F, 128))
        .Input<int32_t>("B", {2}, {INT32_MAX, INT32_MIN})
        .Expect<uint8_t>("Y", {1, 1, 1, 2}, {192, 64}, Steps(0x1p25F, 128));
    // The ordinary channel beside it is still rounded in fixed point, with ties away from 0.
    conv(Steps(4, 128))
        .Input<int32_t>("B", {2}, {INT32_MAX, 0})
        .Expect<uint8_t>("Y", {1, 1, 1, 2}, {255, 115}, Steps(4, 128));
  }
}

TEST(Int8FcTest, RoundsEachSumAsTheNamedEngineDoes) {
  constexpr int32_t kCount = 1500;
  for (const float y_scale : {2.3F, 7.77F, 301.4F, 60000.0F}) {
    const float scale = 1 / y_scale;
    int exponent = 0;
    const double mantissa = std::frexp(scale, &exponent);
    std::vector<int32_t> sums;
    std::vector<uint8_t> twice, once;
    for (int32_t i = 0; i < kCount; ++i) {  // The sums around each tie.
      const int32_t code = i / 6 - 125;
      const int32_t sum =
          sums.emplace_back(static_cast<int32_t>((code + 0.5) * y_scale) + i % 6 - 3);
      const double rounded = std::round(std::ldexp(std::floor(sum * mantissa + 0.5), exponent));
      twice.push_back(static_cast<uint8_t>(rounded + 128));
      once.push_back(static_cast<uint8_t>(std::rint(static_cast<float>(sum) * scale) + 128));
    }
    const Quantization output = Steps(y_scale, 128);
    Int8Tester("Int8FC", output)
        .Input<uint8_t>("X", {1, 1}, {0}, Steps(1, 0))
        .Input("W", RandomCodes({kCount, 1}, Steps(1, 0)))
        .Input<int32_t>("B", {kCount}, sums)
        .Expect<uint8_t>("Y", {1, kCount}, twice, output)
        .Engine("DNNLOWP")
        .Expect<uint8_t>("Y", {1, kCount}, once, output);
  }
}

OpTester SmallFc(const Quantization& output = Steps(1, 10)) {
  return Int8Tester("Int8FC", output)
      .Input<uint8_t>("X", {2, 2}, {3, 5, 0, 1}, Steps(1, 1))
      .Input<uint8_t>("W", {1, 2}, {3, 5}, Steps(1, 1));
}

TEST(Int8FcTest, HugeResultsSaturateWithTheirSign) {
  SmallFc(Steps(1e-30F, 10)).Expect<uint8_t>("Y", {2, 1}, {255, 0}, Steps(1e-30F, 10));
}

TEST(Int8FcTest, TakesAFloatBias) {
  SmallFc().Input<float>("B", {1}, {20.4F}).Expect<uint8_t>("Y", {2, 1}, {50, 28}, Steps(1, 10));
  SmallFc().Input<float>("B", {1}, {kNan}).ExpectError("does not fit 32 bits");
}

TEST(Int8FcTest, OnlyDnnlowpLooksAtTheBiasQuantization) {
  OpTester tester = SmallFc().Input<int32_t>("B", {1}, {20}, Steps(2, 4));
  tester.Expect<uint8_t>("Y", {2, 1}, {50, 28}, Steps(1, 10));
  tester.Engine("DNNLOWP").ExpectError("the bias must have the input's scale times the weights'");
}

TEST(Int8FcTest, DnnlowpNarrowsTheRangeForWhatFollows) {
  const Quantization not_negative = Steps(245.0F / 255, 0);
  OpTester tester = SmallFc().Arg("followed_by", "Relu");
  tester.Expect<uint8_t>("Y", {2, 1}, {30, 8}, Steps(1, 10));
  tester.Engine("DNNLOWP_ACC16").Expect<uint8_t>("Y", {2, 1}, {21, 0}, not_negative);
  tester.Arg("force_scale_power_of_two", 1).Expect<uint8_t>("Y", {2, 1}, {20, 0}, Steps(1, 0));
  tester.Arg("followed_by", "Tanh").Expect<uint8_t>("Y", {2, 1}, {255, 43}, Steps(3.0F / 127, 128));
  Int8Tester("Int8FCRelu", Steps(1, 10))
      .Engine("DNNLOWP")
      .Input("X", tester.input("X"))
      .Input("W", tester.input("W"))
      .Expect<uint8_t>("Y", {2, 1}, {21, 0}, not_negative)
      .Arg("followed_by", "Sigmoid")
      .Expect<uint8_t>("Y", {2, 1}, {255, 0}, Steps(6.0F / 255, 0));
}

TEST(Int8FcTest, KeepsTheAxesBeforeAxis) {
  Int8Tester("Int8FCRelu", Steps(1, 10))
      .Arg("axis", 2)
      .Arg("axis_w", 2)
      .Input<uint8_t>("X", {1, 2, 2}, {3, 5, 0, 1}, Steps(1, 1))
      .Input<uint8_t>("W", {1, 1, 2}, {3, 5}, Steps(1, 1))
      .Expect<uint8_t>("Y", {1, 2, 1}, {30, 10}, Steps(1, 10));
}

TEST(Int8FcTest, RejectsWhatItCannotCompute) {
  const auto fc = [](const Tensor& x, const Tensor& w) {
    return Int8Tester("Int8FC", kInput).Input("X", x).Input("W", w);
  };
  const Tensor square = RandomCodes({2, 2}, kInput);
  const Tensor by_column = RandomWeights({2, 2}, Weights::kPerChannel, 1);
  fc(square, RandomCodes({4, 5}, kInput)).ExpectError("has 2 columns but W [4, 5] has 5");
  fc(square, RandomCodes({0, 2}, kInput)).ExpectError("must not be empty");
  fc(square, by_column).ExpectError("a scale for each output");
  fc(by_column, square).ExpectError("is quantized per channel");
  fc(square, square).Input("B", RandomBias(3)).ExpectError("2 outputs but the bias");
  fc(square, square).Arg("activation_precision", 7).ExpectLoadError("activation_precision");
  fc(square, square).Arg("Y_scale", 0.0F).ExpectLoadError("Y_scale must be positive");
  fc(square, square).Arg("Y_zero_point", 256).ExpectLoadError("between 0 and 255");
}

TEST(Int8ConvTest, MatchesReference) {
  const ConvCase cases[] = {
      {{2, 5, 7, 16}, 24},
      {{1, 19, 17, 3}, 32, 1, {3, 3}, {2, 2}, {1, 1}, {1, 1, 1, 1}},
      {{1, 12, 11, 3}, 64, 1, {7, 7}, {2, 2}, {1, 1}, {3, 3, 3, 3}},
      {{3, 6, 5, 8}, 70, 1, {3, 2}, {1, 1}, {1, 1}, {0, 0, 0, 0}},
      {{2, 9, 8, 5}, 9, 1, {2, 3}, {3, 2}, {2, 2}, {2, 0, 1, 3}},
      {{1, 7, 7, 20}, 17, 1, {1, 1}, {2, 2}},
      {{1, 2, 2, 4}, 4, 1, {1, 1}, {1, 1}, {1, 1}, {2, 3, 2, 3}},
      {{1, 6, 6, 32}, 32, 8, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}},
      {{1, 4, 4, 32}, 32, 4, {3, 3}},
      {{2, 4, 5, 21}, 210, 3, {1, 2}},
      {{1, 5, 5, 6}, 12, 6, {3, 3}, {2, 1}, {1, 1}, {1, 1, 1, 1}},
      {{0, 3, 3, 2}, 2},
  };
  for (const ConvCase& c : cases) {
    for (const Weights kind : kAllWeights) ExpectConvolves(c, kind);
    ExpectConvolves(c, Weights::kPerChannel, /*nchw=*/true);
  }
}

TEST(Int8ConvTest, BandsMayEndInsideRowsAndImages) {
  ExpectConvolves({{3, 37, 41, 4}, 8, 1, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}},
                  Weights::kOffCentre);
}

TEST(Int8ConvTest, DepthwiseMatchesReference) {
  const ConvCase cases[] = {
      {{1, 9, 37, 32}, 32, 32, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}},
      {{2, 7, 7, 144}, 144, 144, {3, 3}, {2, 2}, {1, 1}, {1, 1, 1, 1}},
      {{3, 6, 6, 128}, 128, 128, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}},
      {{1, 8, 10, 70}, 70, 70, {3, 3}, {2, 2}, {1, 1}, {0, 0, 1, 1}},
      {{1, 5, 4, 65}, 65, 65, {3, 3}, {1, 1}, {1, 1}, {3, 4, 2, 5}},
      {{2, 3, 3, 17}, 17, 17, {3, 3}},
      {{2, 21, 6, 16}, 16, 16, {3, 3}, {2, 2}, {1, 1}, {1, 1, 1, 1}},
      {{1, 4, 3, 40}, 40, 40, {3, 3}, {1, 2}},
      {{1, 6, 1, 33}, 33, 33, {3, 3}, {2, 1}, {2, 1}, {1, 1, 1, 1}},
      {{1, 8, 9, 66}, 66, 66, {5, 5}, {1, 2}, {1, 1}, {2, 2, 2, 2}},
      {{2, 9, 40, 3}, 3, 3, {2, 4}, {3, 1}, {2, 3}, {4, 5, 0, 6}},
      {{1, 5, 6, 72}, 72, 18, {3, 3}, {2, 1}, {1, 1}, {1, 1, 1, 1}},
      {{2, 4, 4, 12}, 12, 6, {2, 3}, {1, 1}, {2, 1}, {1, 0, 1, 1}},
      {{1, 3, 70, 5}, 5, 5, {1, 1}, {1, 33}},
  };
  for (const ConvCase& c : cases) {
    for (const Weights kind : kAllWeights) ExpectConvolves(c, kind);
    ExpectConvolves(c, Weights::kOffCentre, /*nchw=*/true);
  }
}

TEST(Int8ConvTest, TakesOneAndThreeSpatialDimensions) {
  const Quantization ones = Steps(1, 0);
  Int8Tester("Int8Conv", ones)
      .Arg("order", "NHWC")
      .Arg("pad", 1)
      .Input<uint8_t>("X", {1, 3, 1}, {2, 3, 4}, Steps(1, 1))
      .Input<uint8_t>("W", {1, 2, 1}, {1, 10}, ones)
      .Expect<uint8_t>("Y", {1, 4, 1}, {10, 21, 32, 3}, ones);
  Int8Tester("Int8Conv", ones)
      .Arg("order", "NHWC")
      .Ints("pads", {1, 0, 0, 0, 0, 0})
      .Input<uint8_t>("X", {1, 2, 1, 2, 1}, {2, 3, 4, 5}, Steps(1, 1))
      .Input<uint8_t>("W", {1, 2, 1, 1, 1}, {1, 10}, ones)
      .Expect<uint8_t>("Y", {1, 2, 1, 2, 1}, {10, 20, 31, 42}, ones);
}

TEST(Int8ConvTest, RejectsShapesThatDoNotAgree) {
  const auto conv = [](const Shape& x, const Shape& w) {
    return Int8Tester("Int8Conv", kInput)
        .Arg("order", "NHWC")
        .Input("X", RandomCodes(x, kInput))
        .Input("W", RandomCodes(w, kInput));
  };
  conv({1, 4, 4, 3}, {2, 1, 1, 2}).ExpectError("has 3 channels");
  conv({1, 4, 4, 4}, {3, 1, 1, 2}).Arg("group", 2).ExpectError("do not divide into 2 groups");
  conv({1, 4, 4, 2}, {2, 2}).ExpectError("3 to 5 dimensions");
  conv({1, 2, 2, 2}, {2, 3, 3, 2}).ExpectError("does not fit");
}

TEST(Int8ConvTransposeTest, MatchesReference) {
  struct Case {
    int64_t kernel, stride, pad, adj;
  };
  size_t turn = 0;
  for (const auto& [kernel, stride, pad, adj] :
       {Case{2, 2, 0, 0}, {4, 2, 1, 0}, {3, 2, 1, 1}, {3, 1, 1, 0}, {2, 5, 0, 5}, {1, 2, 3, 2}}) {
    const Tensor x = RandomCodes({2, 4, 5, 7}, kInput);
    const Weights kind = kAllWeights[turn++];
    const Tensor w = RandomWeights({7, kernel, kernel, 19}, kind, 3);
    const Tensor bias = RandomBias(19);
    const int64_t border = kernel + adj - 2 * pad;
    const Shape shape{2, 3 * stride + border, 4 * stride + border, 19};
    const std::vector<double> xs = RealValues(x), ws = RealValues(w);
    std::vector<double> sums = BiasSums(shape, w, bias);
    for (int64_t i = 0; i < x.size(); ++i) {
      for (int64_t k = 0; k < kernel * kernel * 19; ++k) {
        const int64_t row = i / 35 % 4 * stride + k / 19 / kernel - pad;
        const int64_t column = i / 7 % 5 * stride + k / 19 % kernel - pad;
        if (row < 0 || row >= shape[1] || column < 0 || column >= shape[2]) continue;
        sums[((i / 140 * shape[1] + row) * shape[2] + column) * 19 + k % 19] +=
            xs[i] * ws[i % 7 * kernel * kernel * 19 + k];
      }
    }
    const Tensor want = Requantized(shape, sums, kind);
    OpTester tester = Int8Tester("Int8ConvTranspose", want.quantization());
    tester.Arg("kernel", kernel).Arg("stride", stride).Arg("pad", pad).Arg("adj", adj);
    tester.Input("X", x).Input("W", w).Input("B", bias).ExpectLoadError("order must be NHWC");
    tester.Arg("order", "NHWC").Expect("Y", want);
  }
}

constexpr const char* kFcThenRelu = R"(
  op { type: "Int8FC" input: ["x", "w"] output: "h"
       arg { name: "Y_scale" f: 64 } arg { name: "Y_zero_point" i: 100 } }
  op { type: "Int8Relu" input: "h" output: "y" }
  external_input: "x" external_output: "y")";

TEST(Int8RewriteTest, AbsorbsAReluUnlessItsInputIsWanted) {
  const TensorMap weights{{"w", RandomWeights({9, 8}, Weights::kOffCentre)}};
  const TensorMap inputs{{"x", RandomCodes({5, 8}, kInput)}};
  EXPECT_EQ(ExpectRewriteKeepsResults(kFcThenRelu, weights, inputs), 1U);
  EXPECT_EQ(
      ExpectRewriteKeepsResults(Text(kFcThenRelu, R"( external_output: "h")"), weights, inputs),
      2U);
}

}  // namespace
}  // namespace doppio
