#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "doppio/testing/op_tester.h"

// Plain arithmetic on real values, against which the Int8 operators are tested.

namespace doppio {

inline Quantization Steps(float scale, int32_t zero_point) {
  return Quantization::PerTensor(scale, zero_point);
}

inline Tensor RandomCodes(const Shape& shape, const Quantization& quantization, uint64_t seed = 1) {
  return RandomTensor({DType::kUint8, shape, quantization}, 0, 255, seed);
}

inline std::vector<double> RealValues(const Tensor& tensor) {
  const Quantization& q = tensor.quantization();
  const int64_t inner = q.per_channel() ? tensor.shape().ProductFrom(q.axis() + 1) : 1;
  std::vector<double> values;
  Dispatch<uint8_t, int8_t>(tensor.dtype(), [&]<class T>(T) {
    for (const T code : tensor.values<T>()) {
      const size_t channel = values.size() / inner % q.scales().size();
      values.push_back((code - q.zero_points()[channel]) * double{q.scales()[channel]});
    }
  });
  return values;
}

// Caffe2's default engine rounds ties away from 0, and DNNLOWP to even.
enum class Ties : uint8_t { kToEven, kAway };

inline Tensor Quantized(const Shape& shape, const std::vector<double>& values,
                        const Quantization& q, bool relu = false, Ties ties = Ties::kToEven) {
  std::vector<uint8_t> codes;
  for (const double value : values) {
    const double exact = (relu ? std::max(value, 0.0) : value) / q.scale();
    const double steps = ties == Ties::kAway ? std::round(exact) : std::rint(exact);
    codes.push_back(static_cast<uint8_t>(std::clamp(steps + q.zero_point(), 0.0, 255.0)));
  }
  return MakeTensor(shape, codes, q);
}

inline OpTester Int8Tester(const std::string& type, const Quantization& output) {
  OpTester tester(type);
  tester.Arg("Y_scale", output.scale()).Arg("Y_zero_point", output.zero_point());
  return tester;
}

// Exchanges the last two axes of [count, rows, columns], and gives the result another shape.
inline Tensor Transposed(const Tensor& x, int64_t rows, int64_t columns, const Shape& shape) {
  Tensor y(TensorType{x.dtype(), shape, x.quantization()});
  const std::span<std::byte> to = y.mutable_bytes();
  for (int64_t i = 0; i < x.size(); ++i) {
    to[(i / columns / rows * columns + i % columns) * rows + i / columns % rows] = x.bytes()[i];
  }
  return y;
}

inline Tensor ToNchw(const Tensor& x) {
  return Transposed(x, x.dim(1) * x.dim(2), x.dim(3), {x.dim(0), x.dim(3), x.dim(1), x.dim(2)});
}

}  // namespace doppio
