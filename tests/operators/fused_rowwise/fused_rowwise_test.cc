#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

struct Format {
  RowFormat tag;
  int bits;
  const char *from_float, *from_half, *to_float, *to_half;
};

constexpr Format k8Bit{RowFormat::k8Bit,
                       8,
                       "FloatToFused8BitRowwiseQuantized",
                       "HalfFloatToFused8BitRowwiseQuantized",
                       "Fused8BitRowwiseQuantizedToFloat",
                       "Fused8BitRowwiseQuantizedToHalfFloat"};
constexpr Format k8BitHalfScale{RowFormat::k8BitHalfScale,
                                8,
                                "FloatToFused8BitRowwiseQuantizedHalfScaleBias",
                                "HalfFloatToFused8BitRowwiseQuantizedHalfScaleBias",
                                "Fused8BitRowwiseQuantizedHalfScaleBiasToFloat",
                                nullptr};
constexpr Format k4Bit{RowFormat::k4Bit,
                       4,
                       "FloatToFused4BitRowwiseQuantized",
                       "HalfToFused4BitRowwiseQuantized",
                       "Fused4BitRowwiseQuantizedToFloat",
                       "Fused4BitRowwiseQuantizedToHalf"};
constexpr Format k2Bit{RowFormat::k2Bit,
                       2,
                       "FloatToFused2BitRowwiseQuantized",
                       "HalfToFused2BitRowwiseQuantized",
                       "Fused2BitRowwiseQuantizedToFloat",
                       "Fused2BitRowwiseQuantizedToHalf"};
constexpr const char* kRandomEncoder = "FloatToFusedRandRowwiseQuantized";
constexpr const char* kRandomDecoder = "FusedRandRowwiseQuantizedToFloat";

// What a plain encoder makes of a matrix, and what a plain decoder makes of that.
struct Coded {
  std::vector<uint8_t> bytes;
  std::vector<float> values;

  template <class T>
  void Append(T field) {
    bytes.resize(bytes.size() + sizeof field);
    std::memcpy(&bytes[bytes.size() - sizeof field], &field, sizeof field);
  }
  Tensor Rows(int64_t rows, RowFormat tag) const {
    Tensor tensor = MakeTensor({rows, std::ssize(bytes) / rows}, bytes);
    tensor.Reinterpret({DType::kUint8, tensor.shape(), {}, tag});
    return tensor;
  }
};

void EncodeRow(const Format& format, std::span<const float> row, Coded& coded) {
  const auto [low, high] = std::ranges::minmax(row);
  const auto top = static_cast<float>((1 << format.bits) - 1);
  const bool half = format.tag != RowFormat::k8Bit;
  const float bias = half ? ToFloat(ToHalf(low)) : low;
  float scale = half ? ToFloat(ToHalf((high - bias) / top)) : (high - low) / top;
  if (half && scale == 0) scale = 1;
  const float factor = half ? 1 / scale : top / (high - low + 1e-8f);
  int bit = 0;
  for (const float x : row) {
    const float code = std::clamp(std::nearbyint((x - bias) * factor), 0.0f, top);
    if (bit == 0) coded.bytes.push_back(0);
    coded.bytes.back() |= static_cast<uint8_t>(static_cast<int>(code) << bit);
    bit = (bit + format.bits) % 8;
    coded.values.push_back(code * scale + bias);
  }
  for (const float field : {scale, bias}) half ? coded.Append(ToHalf(field)) : coded.Append(field);
}

void EncodeRandomRow(int bits, std::span<const float> row, Coded& coded) {
  const auto [low, high] = std::ranges::minmax(row);
  const auto top = static_cast<float>((1 << bits) - 1);
  const double step = static_cast<double>((high - low) / top) + 1e-8;
  const size_t size = (row.size() * bits + 7) / 8;
  coded.Append(static_cast<uint8_t>(bits));
  coded.Append(static_cast<uint8_t>(size * 8 / bits - row.size()));
  coded.Append(low);
  coded.Append(high);
  const size_t start = coded.bytes.size();
  coded.bytes.resize(start + size);
  for (size_t i = 0; i < row.size(); ++i) {
    const float code = std::nearbyint(std::min((row[i] - low) * static_cast<float>(1 / step), top));
    coded.bytes[start + i % size] |=
        static_cast<uint8_t>(static_cast<int>(code) << i / size * bits);
    coded.values.push_back(code * static_cast<float>(step) + low);
  }
}

Tensor ToHalves(const Shape& shape, std::span<const float> values) {
  std::vector<Half> halves;
  for (const float value : values) halves.push_back(ToHalf(value));
  return MakeTensor(shape, halves);
}

void ExpectMatchesReference(const Format& format, const Shape& shape, double low, double high) {
  SCOPED_TRACE(Text(format.from_float, shape, " in ", low, ", ", high));
  Tensor x = RandomTensor({DType::kFloat, shape}, low, high);
  for (float& value : x.mutable_values<float>()) value = ToFloat(ToHalf(value)) + 0.0f;
  Coded coded;
  for (int64_t row = 0; row < shape[0]; ++row) {
    EncodeRow(format, x.values<float>().subspan(row * shape[1], shape[1]), coded);
  }
  const Tensor rows = coded.Rows(shape[0], format.tag);
  OpTester(format.from_float).Input("X", x).Expect("Y", rows);
  OpTester(format.from_half).Input("X", ToHalves(shape, x.values<float>())).Expect("Y", rows);
  OpTester(format.to_float).Input("X", rows).Expect<float>("Y", shape, coded.values);
  if (format.to_half == nullptr) return;
  OpTester(format.to_half).Input("X", rows).Expect("Y", ToHalves(shape, coded.values));
}

TEST(FusedRowwiseTest, MatchesReferenceOnRowsOfEveryLength) {
  for (const Format& format : {k8Bit, k8BitHalfScale, k4Bit, k2Bit}) {
    for (const int64_t bytes : {1, 3, 4, 8, 15, 17, 33, 49, 65}) {
      ExpectMatchesReference(format, {35, bytes * 8 / format.bits}, -3, 5);
    }
    ExpectMatchesReference(format, {7, 4100}, -3, 5);
    ExpectMatchesReference(format, {1, 70'004}, -3, 5);
  }
}

TEST(FusedRowwiseTest, MatchesReferenceOnOneSignAndOnTinyAndHugeValues) {
  for (const Format& format : {k8Bit, k8BitHalfScale, k4Bit, k2Bit}) {
    ExpectMatchesReference(format, {9, 20}, -9, -8);
    ExpectMatchesReference(format, {9, 20}, 1000, 1002);
    ExpectMatchesReference(format, {9, 20}, 0, 1e-5);
    ExpectMatchesReference(format, {9, 20}, -6e4, 6e4);
  }
}

TEST(RandomRowwiseTest, WithoutNoiseMatchesReferenceOnRowsOfEveryLength) {
  for (const int bits : {1, 2, 4, 8}) {
    for (const int64_t width : {1, 2, 3, 7, 9, 17, 63, 129, 531, 4099, 6145, 70'001}) {
      const Shape shape{width < 1000 ? 19 : 50'000 / width + 1, width};
      SCOPED_TRACE(Text(bits, " bits ", shape));
      const Tensor x = RandomTensor({DType::kFloat, shape}, -3, 5);
      Coded coded;
      for (int64_t row = 0; row < shape[0]; ++row) {
        EncodeRandomRow(bits, x.values<float>().subspan(row * width, width), coded);
      }
      const Tensor rows = coded.Rows(shape[0], RowFormat::kRandom);
      OpTester(kRandomEncoder)
          .Arg("bitwidth", bits)
          .Arg("random", 0)
          .Input("X", x)
          .Expect("Y", rows);
      OpTester(kRandomDecoder).Input("X", rows).Expect<float>("Y", shape, coded.values);
    }
  }
}

Tensor Apply(const char* type, const Tensor& x, int threads = 1) {
  return OpTester(type).Input("X", x).Run(threads)[0];
}

TEST(FusedRowwiseTest, StreamedRowsEqualThoseEncodedAlone) {
  for (const int64_t width : {131, 5003}) {
    const Tensor few = RandomTensor({DType::kFloat, {3, width}}, -1, 1);
    const int64_t copies = 13'000'000 / few.size();
    Tensor many(DType::kFloat, {3 * copies, width});
    for (int64_t i = 0; i < copies; ++i) {
      std::ranges::copy(few.values<float>(), many.mutable_values<float>().data() + i * few.size());
    }
    const auto expect_repeats = [&](const Tensor& whole, const Tensor& part) {
      const size_t size = part.bytes().size();
      for (int64_t i = 0; i < copies; ++i) {
        ASSERT_EQ(std::memcmp(whole.bytes().data() + i * size, part.bytes().data(), size), 0) << i;
      }
    };
    const Tensor rows = Apply(k8Bit.from_float, many, 3), few_rows = Apply(k8Bit.from_float, few);
    expect_repeats(rows, few_rows);
    expect_repeats(Apply(k8Bit.to_float, rows, 3), Apply(k8Bit.to_float, few_rows));
  }
}

TEST(FusedRowwiseTest, ConstantRowsAndEmptyTensorsComeBackExactly) {
  for (const Tensor& x : {MakeTensor<float>({2, 2}, {0.1f, 0.1f, -7e30f, -7e30f}),
                          MakeTensor<float>({0, 4}, {}), MakeTensor<float>({3, 0}, {})}) {
    ExpectNear(Apply(k8Bit.to_float, Apply(k8Bit.from_float, x)), x);
    ExpectNear(Apply(kRandomDecoder, Apply(kRandomEncoder, x)), x);
  }
}

TEST(FusedRowwiseTest, TinyRowsAreWithinHalfAStepPlusEpsilon) {
  const Tensor x = MakeTensor<float>({1, 4}, {0, 1e-9f, 2e-9f, 4e-9f});
  ExpectNear(Apply(k8Bit.to_float, Apply(k8Bit.from_float, x)), x, {.absolute = 4e-9 / 510 + 1e-8});
}

TEST(FusedRowwiseTest, RejectsRowsThatAreNotFiniteOrOverflow) {
  for (const char* type : {k8Bit.from_float, k4Bit.from_float, kRandomEncoder}) {
    for (const int64_t width : {4, 100, 9000}) {
      for (const float bad : {kNan, -kNan, kInf, -kInf}) {
        Tensor x = RandomTensor({DType::kFloat, {20, width}}, -1, 1);
        x.mutable_values<float>()[19 * width - 2] = bad;
        OpTester(type).Input("X", x).ExpectError("expected finite values but row 18");
      }
    }
    OpTester(type)
        .Input<float>("X", {1, 4}, {-3e38f, 0, 1e38f, 3e38f})
        .ExpectError("overflows float32");
  }
  OpTester(k4Bit.from_float)
      .Input<float>("X", {1, 4}, {-1e5, 0, 1, 1e5})
      .ExpectError("its bias overflows float16");
  OpTester(k4Bit.from_float).Input<float>("X", {1, 2}, {0, 1e6}).ExpectError("its scale overflows");
}

TEST(FusedRowwiseTest, RejectsUnfitShapes) {
  OpTester(k2Bit.from_float).RandomInput<float>("X", {2, 6}, 0, 1).ExpectError("multiple of 4");
  OpTester(k8Bit.from_float).Input<float>("X", {}, {1}).ExpectError("is a scalar");
  OpTester(kRandomEncoder)
      .RandomInput<float>("X", {2, 2, 2}, 0, 1)
      .ExpectError("expected a matrix");
  OpTester(kRandomEncoder).Arg("bitwidth", 3).ExpectLoadError("1, 2, 4 or 8");
  OpTester(k8Bit.to_float).RandomInput<uint8_t>("X", {2, 7}, 0, 9).ExpectError("too short");
  OpTester(kRandomDecoder).RandomInput<uint8_t>("X", {2, 9}, 0, 9).ExpectError("too short");
}

TEST(FusedRowwiseTest, RejectsRowsOfAnotherFormat) {
  const Tensor x = RandomTensor({DType::kFloat, {2, 32}}, 0, 1);
  OpTester(k8Bit.to_float).Input("X", Apply(kRandomEncoder, x)).ExpectError("randomly quantized");
  OpTester(k8Bit.to_float).Input("X", Apply(k4Bit.from_float, x)).ExpectError("holds 4-bit");
  OpTester(kRandomDecoder).Input("X", Apply(k8Bit.from_float, x)).ExpectError("holds 8-bit");
}

TEST(RandomRowwiseTest, ChecksEveryRowsHeader) {
  for (const int64_t width : {4, 50'000}) {
    const Tensor good = Apply(kRandomEncoder, RandomTensor({DType::kFloat, {2, width}}, 0, 1));
    const auto expect_error = [&](int64_t row, int64_t at, std::vector<uint8_t> bytes,
                                  std::string_view text) {
      Tensor rows = good;
      std::ranges::copy(bytes, rows.mutable_values<uint8_t>().data() + row * good.dim(1) + at);
      OpTester(kRandomDecoder).Input("X", rows).ExpectError(text);
    };
    expect_error(1, 0, {1}, "header of row 1");
    expect_error(1, 0, std::vector<uint8_t>(14), "header of row 1");
    expect_error(1, 1, {1}, "header of row 1");
    expect_error(1, 8, {0xff, 0x7f}, "row 1 has a broken header");
    expect_error(0, 0, {3}, "row 0 has a broken header");
    expect_error(0, 1, {200}, "row 0 has a broken header");
  }
}

}  // namespace
}  // namespace doppio
