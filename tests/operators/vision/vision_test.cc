#include <gtest/gtest.h>

#include <numeric>
#include <string>
#include <vector>

#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

using I64 = int64_t;

Tensor Floats(const Shape& shape, uint64_t seed) {
  return RandomTensor({DType::kFloat, shape}, -1, 1, seed);
}

double Dot(const Tensor& a, const Tensor& b) {
  return std::inner_product(a.values<float>().begin(), a.values<float>().end(),
                            b.values<float>().begin(), 0.0);
}

OpTester Windowed(const char* type, const char* order, int stride) {
  return OpTester(type)
      .Within(1e-5)
      .Arg("order", order)
      .Arg("kernel_h", 2)
      .Arg("kernel_w", 3)
      .Arg("pad", 2)
      .Arg("dilation", 2)
      .Arg("stride", stride);
}

TEST(Patches, AgreeWithConv) {
  for (const std::string order : {"NCHW", "NHWC"}) {
    for (const int stride : {1, 2}) {
      const bool planar = order == "NCHW";
      const Tensor x = Floats(planar ? Shape{2, 3, 4, 5} : Shape{2, 4, 5, 3}, 1);
      Tensor w = Floats(planar ? Shape{2, 3, 2, 3} : Shape{2, 2, 3, 3}, 2);
      const Tensor y = Windowed("Conv", order.c_str(), stride).Input("X", x).Input("W", w).Run()[0];

      // The same filters at every position make LC a convolution.
      Shape shape = y.shape().Slice(planar ? 2 : 1, planar ? 4 : 3);
      std::vector<float> repeated;
      for (I64 i = 0; i < shape.size(); ++i)
        repeated.insert(repeated.end(), w.values<float>().begin(), w.values<float>().end());
      shape.Append(w.shape().dims());
      Windowed("LC", order.c_str(), stride)
          .Input("X", x)
          .Input<float>("W", shape, repeated)
          .Expect("Y", y);

      // So does a 1x1 convolution of the patches.
      const Tensor columns = Windowed("Im2Col", order.c_str(), stride).Input("X", x).Run()[0];
      w.Reinterpret({DType::kFloat, planar ? Shape{2, 18, 1, 1} : Shape{2, 1, 1, 18}});
      OpTester("Conv")
          .Within(1e-5)
          .Arg("order", order)
          .Arg("kernel", 1)
          .Input("X", columns)
          .Input("W", w)
          .Expect("Y", y);

      // Col2Im is the transpose of Im2Col.
      const Tensor other = Floats(columns.shape(), 3);
      const Tensor image =
          Windowed("Col2Im", order.c_str(), stride).Input("C", other).Input("X", x).Run()[0];
      EXPECT_NEAR(Dot(image, x), Dot(other, columns), 1e-4);
    }
  }
  OpTester("LC1D")
      .Ints("kernels", {1})
      .Input<float>("X", {1, 1, 2}, {2, 3})
      .Input<float>("W", {2, 1, 1, 1}, {5, 7})
      .Input<float>("b", {2, 1}, {1, -1})
      .Expect<float>("Y", {1, 1, 2}, {11, 20});
}

TEST(Planes, AreRearrangedAndAccumulated) {
  const Tensor x = MakeTensor<float>({1, 1, 2, 2}, {1, 2, 3, 4});
  const Tensor split =
      MakeTensor<float>({4, 1, 2, 2}, {0, 0, 0, 4, 0, 0, 3, 0, 0, 2, 0, 0, 1, 0, 0, 0});
  OpTester("SpaceToBatch").Arg("pad", 1).Input("X", x).Expect("Y", split);
  OpTester("BatchToSpace").Arg("pad", 1).Input("X", split).Expect("Y", x);
  OpTester("SpaceToBatch").Arg("block_size", 3).Input("X", x).ExpectError("multiple of block_size");
  OpTester("IntegralImage")
      .Input("X", x)
      .Expect<float>("Y", {1, 1, 3, 3}, {0, 0, 0, 0, 1, 3, 0, 4, 10});
  OpTester("NormalizePlanarYUV")
      .Input<float>("X", {1, 2, 1, 1}, {3, 5})
      .Input<float>("M", {1, 2}, {1, 2})
      .Input<float>("D", {1, 2}, {2, -1})
      .Expect<float>("Y", {1, 2, 1, 1}, {1, -3});
  OpTester("SumRelu")
      .Input<int32_t>("A", {2}, {1, 2})
      .Input<int32_t>("B", {2}, {-3, 2})
      .Expect<int32_t>("Y", {2}, {0, 4});
}

TEST(CompressedWeights, AreDecoded) {
  OpTester("ByteWeightDequant")
      .Within(1e-6)
      .Ints("shape", {2})
      .Input<std::string>("X", {1}, {"\x55\xFF"})
      .Expect<float>("Y", {2}, {-1, 3});
  OpTester("ByteWeightDequant")
      .Ints("shape", {2})
      .Input<uint8_t>("X", {1}, {0})
      .ExpectError("1 bytes");
  OpTester("QuantDecode")
      .Input<float>("B", {2}, {5, 7})
      .Input<uint8_t>("C", {3}, {1, 0, 1})
      .Expect<float>("Y", {3}, {7, 5, 7});
  OpTester("QuantDecode")
      .Input<float>("B", {2}, {5, 7})
      .Input<int32_t>("C", {1}, {2})
      .ExpectError("out of range");
}

}  // namespace
}  // namespace doppio
