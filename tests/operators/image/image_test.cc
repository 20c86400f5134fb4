#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "doppio/testing/op_tester.h"
#include "doppio/workspace.h"

namespace doppio {
namespace {

// A batch of maps that can be read and written by index in either order.
struct Maps {
  bool nhwc;
  int64_t images, channels, height, width;
  Tensor tensor = RandomTensor({DType::kFloat, shape()}, -2, 3);

  Shape shape() const {
    return nhwc ? Shape{images, height, width, channels} : Shape{images, channels, height, width};
  }
  int64_t Index(int64_t n, int64_t c, int64_t h, int64_t w) const {
    return nhwc ? ((n * height + h) * width + w) * channels + c
                : ((n * channels + c) * height + h) * width + w;
  }
  double At(int64_t n, int64_t c, int64_t h, int64_t w) const {
    return tensor.values<float>()[Index(n, c, h, w)];
  }
  // Maps of another size whose elements are `f(n, c, h, w)`.
  template <class F>
  Tensor Make(int64_t new_height, int64_t new_width, const F& f) const {
    Maps result{nhwc, images, channels, new_height, new_width};
    const std::span<float> values = result.tensor.mutable_values<float>();
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const int64_t w = i % new_width, h = i / new_width % new_height;
      const int64_t plane = i / new_width / new_height, n = plane / channels, c = plane % channels;
      values[result.Index(n, c, h, w)] = static_cast<float>(f(n, c, h, w));
    }
    return result.tensor;
  }
  OpTester Into(const char* type) const {
    return OpTester(type).Arg("order", nhwc ? "NHWC" : "NCHW").Input("X", tensor);
  }
};

std::vector<Maps> AwkwardMaps() {
  std::vector<Maps> all;
  for (const bool nhwc : {false, true}) {
    all.push_back({nhwc, 2, 1, 5, 37});
    all.push_back({nhwc, 2, 6, 7, 4});
    all.push_back({nhwc, 1, 87, 4, 5});
    all.push_back({nhwc, 1, 57, 4, 16});
    all.push_back({nhwc, 3, 3, 25, 90});
    all.push_back({nhwc, 1, 129, 4, 4});
    all.push_back({nhwc, 0, 3, 4, 4});
  }
  return all;
}

TEST(PoolTest, MatchesReference) {
  struct Case {
    int64_t kernel, stride, pad;
  };
  for (const Maps& x : AwkwardMaps()) {
    for (const Case& k : {Case{3, 2, 1}, Case{3, 1, 1}, Case{2, 2, 0}, Case{4, 3, 2}, Case{5, 1, 2},
                          Case{5, 2, 2}}) {
      const auto expect = [&](OpTester pool, const auto& reduce) {
        const auto side = [&](int64_t size) {
          return (size + 2 * k.pad - k.kernel) / k.stride + 1;
        };
        const auto reference = [&](int64_t n, int64_t c, int64_t row, int64_t column) {
          double sum = 0, greatest = -kInf, count = 0;
          for (int64_t tap = 0; tap < k.kernel * k.kernel; ++tap) {
            const int64_t h = row * k.stride - k.pad + tap / k.kernel;
            const int64_t w = column * k.stride - k.pad + tap % k.kernel;
            if (h < 0 || h >= x.height || w < 0 || w >= x.width) continue;
            const double value = x.At(n, c, h, w);
            sum += value, greatest = std::max(greatest, value), ++count;
          }
          return reduce(sum, greatest, count);
        };
        pool.Arg("kernel", k.kernel).Arg("stride", k.stride).Arg("pad", k.pad).Within(1e-5);
        pool.Expect("Y", x.Make(side(x.height), side(x.width), reference));
      };
      expect(x.Into("MaxPool"), [](double, double greatest, double) { return greatest; });
      expect(x.Into("AveragePool"), [](double sum, double, double count) { return sum / count; });
    }
  }
}

TEST(PoolTest, PoolsGlobally) {
  for (const Maps& x : AwkwardMaps()) {
    const auto mean = [&](int64_t n, int64_t c, int64_t, int64_t) {
      double sum = 0;
      for (int64_t i = 0; i < x.height * x.width; ++i) sum += x.At(n, c, i / x.width, i % x.width);
      return sum / static_cast<double>(x.height * x.width);
    };
    x.Into("AveragePool").Arg("global_pooling", 1).Within(1e-5).Expect("Y", x.Make(1, 1, mean));
  }
}

OpTester Row(const char* type, const std::vector<float>& values) {
  return OpTester(type).Input("X", {1, 1, std::ssize(values)}, values);
}

TEST(PoolTest, FollowsLegacyPadding) {
  const auto pool = [](int legacy_pad) {
    return Row("MaxPool1D", {1, 2, 3, 4, 5})
        .Arg("kernel", 2)
        .Arg("stride", 2)
        .Arg("legacy_pad", legacy_pad);
  };
  pool(1).Expect<float>("Y", {1, 1, 2}, {2, 4});
  pool(2).Expect<float>("Y", {1, 1, 3}, {2, 4, 5});
  pool(3).Expect<float>("Y", {1, 1, 3}, {2, 4, 5});
  pool(3).Arg("pad", 1).Expect<float>("Y", {1, 1, 3}, {1, 3, 5});
  pool(2).Arg("pad", 1).ExpectLoadError("chooses the padding itself");
}

TEST(PoolTest, CountsPaddingOnRequest) {
  Row("AveragePool", {2, 4})
      .Arg("kernel", 2)
      .Ints("pads", {2, 1})
      .Arg("count_include_pad", 1)
      .Expect<float>("Y", {1, 1, 4}, {0, 1, 3, 2});
}

TEST(PoolTest, TakesNorms) {
  const auto pool =
      Row("LpPool", {3, -4, 0, 0, -12}).Arg("kernel", 2).Ints("pads", {0, 1}).Within(1e-5);
  OpTester(pool).Expect<float>("Y", {1, 1, 5}, {5, 4, 0, 12, 12});
  OpTester(pool).Arg("p", 1.0F).Expect<float>("Y", {1, 1, 5}, {7, 4, 0, 12, 12});
  OpTester(pool).Arg("p", 3.0F).Expect<float>("Y", {1, 1, 5}, {std::cbrt(91.0F), 4, 0, 12, 12});
  OpTester(pool).Arg("p", 0.0F).ExpectLoadError("p must be finite and not 0");
}

TEST(PoolTest, PoolsVolumes) {
  OpTester("MaxPool3D")
      .Ints("kernels", {2, 1, 1})
      .Input<float>("X", {1, 1, 3, 1, 2}, {1, 6, 3, 4, 5, 2})
      .Expect<float>("Y", {1, 1, 2, 1, 2}, {3, 6, 5, 4});
}

TEST(PoolTest, KeepsNan) {
  Row("MaxPool", {1, kNan, 3, 2, -kInf, -kInf})
      .Arg("kernel", 2)
      .Expect<float>("Y", {1, 1, 5}, {kNan, kNan, 3, 2, -kInf});
  Row("MaxPool", {1, kNan, 3}).Arg("global_pooling", 1).Expect<float>("Y", {1, 1, 1}, {kNan});
}

TEST(PoolTest, KeepsNanInEveryTapOfManyChannels) {
  for (int64_t tap = 0; tap < 9; ++tap) {
    std::vector<float> x(9 * 20, 1), y(20, 1);
    x[tap * 20 + tap] = y[tap] = kNan;
    OpTester("MaxPool")
        .Arg("order", "NHWC")
        .Arg("kernel", 3)
        .Input<float>("X", {1, 3, 3, 20}, x)
        .Expect<float>("Y", {1, 1, 1, 20}, y);
  }
}

TEST(PoolTest, RejectsBadWindows) {
  Row("MaxPool", {1, 2}).Arg("kernel", 3).ExpectError("a window of 3 does not fit an input of 2");
  Row("MaxPool", {1, 2}).ExpectError("kernel must be between 1");
  Row("MaxPool", {1, 2}).Arg("kernel", 1).Arg("stride", 0).ExpectLoadError("stride must be");
  Row("MaxPool", {1, 2}).Ints("kernels", {1, 1}).ExpectError("kernels has 2 values");
  Row("MaxPool", {1, 2}).Arg("kernel", 1).Arg("dilation", 2).ExpectError("a dilation of 1");
  Row("MaxPool", {1, 2}).Arg("kernel", 1).Arg("pad", INT64_MAX).ExpectLoadError("padding must be");
}

OpTester WithTables(const Maps& x, const char* type, std::vector<std::string> names) {
  OpTester op = x.Into(type);
  for (std::string& name : names) op.RandomInput<float>(std::move(name), {x.channels}, 0.5, 2);
  return op.Within(1e-5, 1e-5);
}

TEST(NormalizationTest, AppliesGivenStatistics) {
  for (const Maps& x : AwkwardMaps()) {
    OpTester norm = WithTables(x, "SpatialBN", {"scale", "bias", "mean", "var"}).Arg("is_test", 1);
    const auto of = [&](const char* name, int64_t c) {
      return norm.input(name).values<float>()[c];
    };
    const auto normalized = [&](int64_t n, int64_t c, int64_t h, int64_t w) {
      return (x.At(n, c, h, w) - of("mean", c)) / std::sqrt(of("var", c) + 1e-5) * of("scale", c) +
             of("bias", c);
    };
    norm.Expect("Y", x.Make(x.height, x.width, normalized));
  }
}

TEST(NormalizationTest, ScalesChannelsAndKeepsNan) {
  OpTester("AffineChannel")
      .Input<float>("X", {2, 2}, {1, -kInf, kNan, 4})
      .Input<float>("scale", {2}, {2, 3})
      .Input<float>("bias", {2}, {-9, 1})
      .Expect<float>("Y", {2, 2}, {-7, -kInf, kNan, 13});
}

TEST(NormalizationTest, MeasuresGroupsAndInstances) {
  for (const Maps& x : AwkwardMaps()) {
    for (const int64_t members : {int64_t{1}, std::max<int64_t>(x.channels / 3, 1)}) {
      OpTester norm = WithTables(x, members == 1 ? "InstanceNorm" : "GroupNorm", {"scale", "bias"});
      if (members > 1) norm.Arg("group", 3);
      const int64_t pixels = x.height * x.width;
      std::vector<double> means(x.images * x.channels), squares(means.size());
      const auto group = [&](int64_t n, int64_t c) { return (n * x.channels + c) / members; };
      x.Make(x.height, x.width, [&](int64_t n, int64_t c, int64_t h, int64_t w) {
        const double value = x.At(n, c, h, w),
                     share = value / static_cast<double>(members * pixels);
        means[group(n, c)] += share;
        return squares[group(n, c)] += share * value;
      });
      const auto normalized = [&](int64_t n, int64_t c, int64_t h, int64_t w) {
        const double mean = means[group(n, c)], variance = squares[group(n, c)] - mean * mean;
        return (x.At(n, c, h, w) - mean) / std::sqrt(variance + 1e-5) *
                   norm.input("scale").values<float>()[c] +
               norm.input("bias").values<float>()[c];
      };
      norm.Expect("Y", x.Make(x.height, x.width, normalized));
    }
  }
}

TEST(NormalizationTest, RejectsWhatItCannotDo) {
  const Maps x{false, 1, 4, 2, 2};
  WithTables(x, "SpatialBN", {"a", "b", "c", "d"}).ExpectLoadError("is_test must be 1");
  WithTables(x, "GroupNorm", {"a", "b"}).Arg("group", 3).ExpectError("do not divide into 3 groups");
  WithTables(x, "AffineChannel", {"a"}).Input<float>("b", {1}, {0}).ExpectError("has 4 channels");
}

TEST(LrnTest, MatchesReference) {
  for (const Maps& x : AwkwardMaps()) {
    const auto scale = [&](int64_t n, int64_t c, int64_t h, int64_t w) {
      double sum = 0;
      for (int64_t k = std::max<int64_t>(c - 2, 0); k <= std::min(c + 2, x.channels - 1); ++k) {
        sum += x.At(n, k, h, w) * x.At(n, k, h, w);
      }
      return 1 + 0.1 * sum;
    };
    const auto normalized = [&](int64_t n, int64_t c, int64_t h, int64_t w) {
      return x.At(n, c, h, w) * std::pow(scale(n, c, h, w), -0.75);
    };
    x.Into("LRN")
        .Arg("size", 5)
        .Arg("alpha", 0.5)
        .Arg("beta", 0.75)
        .Within(0, 1e-5)
        .Expect("Y", x.Make(x.height, x.width, normalized))
        .Expect("scale", x.Make(x.height, x.width, scale));
  }
  // The usual exponent has a path of its own.
  for (const float beta : {0.75F, 0.6F}) {
    OpTester("LRN")
        .Arg("size", 1)
        .Arg("alpha", 1.0)
        .Arg("beta", beta)
        .Within(0, 1e-5)
        .Input<float>("X", {1, 5, 1, 1}, {0, -3, 1e18F, 1e30F, kNan})
        .ExpectEach("Y", [beta](float x) { return x * std::pow(1 + x * x, -beta); });
  }
  OpTester("LRN").Arg("size", 2).Input<float>("X", {1}, {0}).ExpectLoadError("positive and odd");
}

TEST(ResizeTest, NearestMatchesReference) {
  for (const Maps& x : AwkwardMaps()) {
    const auto doubled = [&](int64_t n, int64_t c, int64_t h, int64_t w) {
      return x.At(n, c, h / 2, w / 2);
    };
    x.Into("UpsampleNearest").Expect("Y", x.Make(2 * x.height, 2 * x.width, doubled));
    const auto stretched = [&](int64_t n, int64_t c, int64_t h, int64_t w) {
      return x.At(n, c, 2 * h, 2 * w / 3);
    };
    x.Into("ResizeNearest")
        .Input<float>("scales", {2}, {0.5, 1.5})
        .Expect("Y", x.Make(x.height / 2, 3 * x.width / 2, stretched));
  }
}

TEST(ResizeTest, BilinearMatchesReference) {
  for (const Maps& x : AwkwardMaps()) {
    const auto blended = [&](int64_t n, int64_t c, int64_t h, int64_t w) {
      const int64_t rows = 2 * x.height - 1, columns = 3 * x.width - 1;
      const int64_t down = h * (x.height - 1), across = w * (x.width - 1);
      const auto along = [&](int64_t row) {
        const double t = static_cast<double>(across % columns) / static_cast<double>(columns);
        return std::lerp(x.At(n, c, row, across / columns),
                         x.At(n, c, row, DivideUp(across, columns)), t);
      };
      return std::lerp(along(down / rows), along(DivideUp(down, rows)),
                       static_cast<double>(down % rows) / static_cast<double>(rows));
    };
    x.Into("UpsampleBilinear")
        .Arg("height_scale", 2)
        .Arg("width_scale", 3)
        .Within(1e-4)
        .Expect("Y", x.Make(2 * x.height, 3 * x.width, blended));
  }
}

TEST(ResizeTest, BilinearShrinksARamp) {
  std::vector<float> ramp, want;
  for (int i = 0; i < 99; ++i) ramp.push_back(static_cast<float>(i));
  for (int i = 0; i < 99; i += 2) want.push_back(static_cast<float>(i));
  OpTester("UpsampleBilinear")
      .Arg("width_scale", 0.51F)
      .Input("X", {1, 1, 1, 99}, ramp)
      .Expect("Y", {1, 1, 1, 50}, want);
}

TEST(ResizeTest, KeepsQuantization) {
  const Quantization q = Quantization::PerTensor(0.5, 7);
  OpTester resize = OpTester("Int8ResizeNearest").Input<uint8_t>("X", {1, 1, 2, 1}, {1, 2}, q);
  OpTester(resize).Arg("Y_scale", 2).ExpectError("must be those of the input");
  resize.Ints("output_size", {1, 4}).Expect<uint8_t>("Y", {1, 1, 4, 1}, {1, 1, 2, 2}, q);
}

TEST(ResizeTest, RejectsBadScales) {
  for (const float scale : {0.0F, -1.0F, kNan, 1e30F}) {
    Maps{false, 1, 1, 2, 2}.Into("ResizeNearest").Arg("width_scale", scale).ExpectError("cannot");
  }
}

constexpr const char* kPreprocess = "PackedInt8BGRANHWCToNCHWCStylizerPreprocess";

TEST(StylizerTest, SplitsAndJoinsPixels) {
  constexpr int64_t kPixels = 23 * 25;
  OpTester split = OpTester(kPreprocess)
                       .Arg("noise_std", 0)
                       .RandomInput<uint8_t>("X", {2, 23, 25, 4}, 0, 255)
                       .Input<float>("mean", {3}, {10, 20, 30});
  Tensor opaque = split.input("X");
  const std::span<uint8_t> bytes = opaque.mutable_values<uint8_t>();
  std::vector<float> planes;
  for (int64_t i = 0; i < 6 * kPixels; ++i) {
    const int64_t color = i / kPixels % 3, pixel = i / kPixels / 3 * kPixels + i % kPixels;
    planes.push_back(static_cast<float>(bytes[4 * pixel + color] - 10 * (color + 1)));
    bytes[4 * pixel + 3] = 255;
  }
  split.Expect("Y", {2, 3, 23, 25}, planes);
  OpTester("BRGNCHWCToPackedInt8BGRAStylizerDeprocess")
      .Input("X", {2, 3, 23, 25}, planes)
      .Input("mean", split.input("mean"))
      .Expect("Y", opaque);
}

TEST(StylizerTest, RepeatsItsNoise) {
  const Tensor y = OpTester(kPreprocess)
                       .Arg("noise_size", 4)
                       .Input("X", {1, 1, 2, 4}, std::vector<uint8_t>(8))
                       .Input<float>("mean", {3}, {0, 0, 0})
                       .Run()[0];
  const std::span<const float> planes = y.values<float>();
  EXPECT_NE(planes[0], planes[1]);
  EXPECT_EQ(planes[0], planes[3]);  // Color values 0 and 4.
}

TEST(StylizerTest, TakesItsNoiseFromTheWorkspace) {
  Workspace workspace;
  workspace.Feed("X", MakeTensor({1, 1, 2, 4}, std::vector<uint8_t>(8)));
  workspace.Feed("mean", MakeTensor<float>({3}, {0, 0, 0}));
  workspace.Feed("__CAFFE2_STYLIZER_NOISE__", MakeTensor<float>({4}, {1, 2, 3, 4}));
  OpSpec spec{kPreprocess, {"X", "mean"}, {"Y"}};
  ExpectThrows([&] { workspace.RunOperatorOnce(spec); }, "at least 491 floats");
  spec.SetArg(Argument::Int("noise_size", 4));
  workspace.RunOperatorOnce(spec);
  ExpectNear(workspace.Fetch("Y"), MakeTensor<float>({1, 3, 1, 2}, {1, 4, 2, 1, 3, 2}));
}

TEST(StylizerTest, LimitsPixels) {
  OpTester("BRGNCHWCToPackedInt8BGRAStylizerDeprocess")
      .Input<float>("X", {1, 3, 1, 2}, {-5, 1e30F, kNan, 7.9F, 255.5, 0})
      .Input<float>("mean", {3}, {0, 0, 0})
      .Expect<uint8_t>("Y", {1, 1, 2, 4}, {0, 0, 255, 255, 255, 7, 0, 255});
}

}  // namespace
}  // namespace doppio
