#include "doppio/quantizer.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "doppio/net_file.h"
#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

Tensor Floats(const Shape& shape, double low, double high, uint64_t seed) {
  return RandomTensor({DType::kFloat, shape}, low, high, seed);
}

std::string TypesOf(const Model& model) {
  std::vector<std::string> types;
  for (const OpSpec& op : model.net.ops) types.push_back(op.type);
  return Join(types, " ");
}

std::vector<TensorMap> Images(uint64_t first_seed, const Shape& shape = {2, 3, 8, 8}) {
  std::vector<TensorMap> samples;
  for (uint64_t i = 0; i < 4; ++i) samples.push_back({{"x", Floats(shape, -1, 2, first_seed + i)}});
  return samples;
}

void ExpectClose(const Model& floats, const Model& quantized, const std::vector<TensorMap>& inputs,
                 double relative_error) {
  const std::vector<Deviation> deviations =
      CompareOutputs(Predictor(floats), Predictor(quantized), inputs);
  EXPECT_EQ(deviations.size(), floats.net.external_outputs.size());
  for (const Deviation& deviation : deviations) {
    EXPECT_GT(deviation.relative, 0) << deviation.name;
    EXPECT_LT(deviation.relative, relative_error) << deviation.name;
    EXPECT_GT(deviation.cosine, 1 - relative_error * relative_error) << deviation.name;
  }
}

// With reused names, a residual sum, branches, and a float operator in the middle.
Model Classifier() {
  return {ParseNet(R"(
    op { type: "Conv" name: "stem" input: ["x", "w1", "b1"] output: "h"
         arg { name: "kernel" i: 3 } arg { name: "pad" i: 1 } }
    op { type: "SpatialBN" input: ["h", "gain", "b1", "b1", "gain"] output: "h"
         arg { name: "is_test" i: 1 } }
    op { type: "Relu" input: "h" output: "h" }
    op { type: "MaxPool" input: "h" output: "p"
         arg { name: "kernel" i: 2 } arg { name: "stride" i: 2 } }
    op { type: "Conv" input: ["p", "w2"] output: "h" arg { name: "kernel" i: 1 } }
    op { type: "Mul" input: ["h", "gain"] output: "h"
         arg { name: "broadcast" i: 1 } arg { name: "axis" i: 1 } }
    op { type: "Sum" input: ["h", "p"] output: "h" }
    op { type: "Relu" input: "h" output: "h" }
    op { type: "Tanh" input: "h" output: "t" }
    op { type: "Conv" input: ["t", "w2"] output: "branch" arg { name: "kernel" i: 1 } }
    op { type: "Concat" input: ["h", "branch"] output: ["both", "sizes"] }
    op { type: "AveragePool" input: "both" output: "maps"
         arg { name: "kernel" i: 3 } arg { name: "pad" i: 1 } arg { name: "stride" i: 2 } }
    op { type: "FC" input: ["maps", "w3", "b3"] output: "logits" }
    external_input: "x" external_output: ["logits", "maps"])"),
          {{"w1", Floats({8, 3, 3, 3}, -0.3, 0.3, 1)},
           {"b1", Floats({8}, -1, 1, 2)},
           {"gain", Floats({8}, 0.5, 2, 3)},
           {"w2", Floats({8, 8, 1, 1}, -0.4, 0.4, 4)},
           {"w3", Floats({50, 64}, -0.2, 0.2, 5)},
           {"b3", Floats({50}, -1, 1, 6)}}};
}

TEST(QuantizerTest, KeepsAConvolutionalNetInInt8BetweenFloatOperators) {
  const Model floats = Classifier();
  size_t steps_left = 1;
  const QuantizedModel result = QuantizeModel(
      floats, Images(10), {.progress = [&](size_t done, size_t all) { steps_left = all - done; }});
  EXPECT_EQ(TypesOf(result.model),
            "NCHW2NHWC Int8Quantize Int8ConvRelu Int8MaxPool Int8Conv Int8SumRelu Int8Dequantize "
            "NHWC2NCHW Tanh NCHW2NHWC Int8Quantize Int8Conv Int8Concat Int8AveragePool Int8FC "
            "Int8Dequantize Int8Dequantize NHWC2NCHW");
  ExpectClose(floats, result.model, Images(20), 0.03);
  EXPECT_LT(3 * result.bytes_after, result.bytes_before);
  ASSERT_EQ(result.layers.size(), 4U);
  EXPECT_GE(result.layers.front().relative, result.layers.back().relative);
  EXPECT_EQ(steps_left, 0U);
}

TEST(QuantizerTest, LeavesSkippedOperatorsInFloat) {
  const Model floats = Classifier();
  const QuantizedModel result = QuantizeModel(floats, Images(10), {.skip = {"stem", "logits"}});
  EXPECT_TRUE(TypesOf(result.model).starts_with("Conv Relu MaxPool "));
  EXPECT_TRUE(TypesOf(result.model).ends_with(" FC"));
  ExpectClose(floats, result.model, Images(20), 0.03);
  ExpectThrows([&] { QuantizeModel(floats, Images(10), {.skip = {"stme"}}); },
               R"(no operator "stme" to skip; did you mean "stem"?)");
}

TEST(QuantizerTest, NamesTheLayerThatLosesMost) {
  Model floats{ParseNet(R"(
    op { type: "FC" name: "even" input: ["x", "w", "b"] output: "y" }
    op { type: "FC" name: "uneven" input: ["spiky", "blind", "b"] output: "z" }
    external_output: ["y", "z"])"),
               {{"w", Floats({4, 2}, -1, 1, 1)},
                {"blind", MakeTensor<float>({4, 2}, {0, 1, 0, 2, 0, 3, 0, 0})},
                {"b", Floats({4}, -1, 1, 2)}}};
  const std::vector<TensorMap> samples{
      {{"x", Floats({9, 2}, -1, 1, 3)}, {"spiky", MakeTensor<float>({1, 2}, {1000, 1})}}};
  const QuantizedModel result = QuantizeModel(floats, samples);
  EXPECT_EQ(result.layers.at(0).name, "uneven");
  EXPECT_GT(result.layers.at(0).relative, 0.2);
  EXPECT_LT(result.layers.at(1).relative, 0.02);
}

TEST(QuantizerTest, FusesEmbeddingTablesAtEachWidth) {
  const Model floats{ParseNet(R"(
    op { type: "SparseLengthsSum" input: ["even", "ids", "lengths"] output: "sums" }
    op { type: "SparseLengthsWeightedSum" input: ["odd", "shares", "ids", "lengths"] output: "mix" }
    op { type: "Gather" input: ["odd", "ids"] output: "rows" }
    external_output: ["sums", "mix", "rows"])"),
                     {{"even", Floats({40, 64}, -1, 1, 1)}, {"odd", Floats({40, 7}, -1, 1, 2)}}};
  const std::vector<TensorMap> samples{{{"ids", MakeTensor<int32_t>({4}, {3, 39, 0, 7})},
                                        {"lengths", MakeTensor<int32_t>({2}, {1, 3})},
                                        {"shares", Floats({4}, 0, 1, 3)}}};
  for (const int bits : {8, 4, 2}) {
    const QuantizedModel result = QuantizeModel(floats, samples, {.embedding_bits = bits});
    EXPECT_EQ(TypesOf(result.model),
              Text("SparseLengthsSumFused", bits,
                   "BitRowwise SparseLengthsWeightedSumFused8BitRowwise GatherFused8BitRowwise"));
    EXPECT_EQ(result.bytes_after, 40 * (8 * bits + (bits == 8 ? 8 : 4) + 7 + 8));
    ExpectClose(floats, result.model, samples, 1.5 / ((1 << bits) - 1));
  }
}

TEST(QuantizerTest, RejectsWhatItCannotCalibrate) {
  const Model floats = Classifier();
  ExpectThrows([&] { QuantizeModel(floats, {}); }, "at least one sample");
  ExpectThrows([&] { QuantizeModel(floats, Images(1), {.embedding_bits = 3}); }, "8, 4 or 2");
  std::vector<TensorMap> samples = Images(1);
  samples[2]["x"].mutable_values<float>()[5] = kNan;
  ExpectThrows([&] { QuantizeModel(floats, samples); }, R"("x" values that are not finite)");
  samples[1].clear();
  ExpectThrows([&] { QuantizeModel(floats, samples); }, R"(sample 2 lacks the input "x")");
  const Model aliased{ParseNet(R"(op { type: "Alias" input: "x" output: "y" })"), {}};
  ExpectThrows([&] { QuantizeModel(aliased, Images(1)); }, "cannot be quantized");
}

}  // namespace
}  // namespace doppio
