#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "doppio/detail/random_tensor.h"
#include "doppio/doppio.h"

namespace doppio {

// ResNet-50 with random weights, and its batch normalizations folded. Its input is "data".
inline Model ResNet50() {
  Model model;
  const auto op = [&](const char* type, std::vector<std::string> inputs,
                      std::vector<Argument> args = {}) {
    const std::string output = Text("v", model.net.ops.size());
    model.net.ops.push_back(
        {.type = type, .inputs = std::move(inputs), .outputs = {output}, .args = std::move(args)});
    return output;
  };
  const auto weight = [&](const Shape& shape) {
    const std::string name = Text("w", model.weights.size());
    const double limit = 1.5 / std::sqrt(static_cast<double>(shape.ProductFrom(1)));
    model.weights[name] = RandomTensor({DType::kFloat, shape}, -limit, limit, model.weights.size());
    return name;
  };
  const auto window = [](int64_t kernel, int64_t stride) {
    return std::vector{Argument::Int("kernel", kernel), Argument::Int("stride", stride),
                       Argument::Int("pad", kernel / 2)};
  };
  const auto conv = [&](const std::string& x, int64_t in, int64_t out, int64_t kernel,
                        int64_t stride = 1) {
    return op("Conv", {x, weight({out, in, kernel, kernel}), weight({out})},
              window(kernel, stride));
  };

  std::string x = op("MaxPool", {op("Relu", {conv("data", 3, 64, 7, 2)})}, window(3, 2));
  int64_t channels = 64, width = 64;
  for (const int blocks : {3, 4, 6, 3}) {
    for (int block = 0; block < blocks; ++block) {
      const int64_t stride = block == 0 && width > 64 ? 2 : 1;
      std::string y = op("Relu", {conv(x, channels, width, 1)});
      y = conv(op("Relu", {conv(y, width, width, 3, stride)}), width, 4 * width, 1);
      x = op("Relu", {op("Sum", {y, block == 0 ? conv(x, channels, 4 * width, 1, stride) : x})});
      channels = 4 * width;
    }
    width *= 2;
  }
  x = op("AveragePool", {x}, {Argument::Int("global_pooling", 1)});
  op("Softmax", {op("FC", {x, weight({1000, channels}), weight({1000})})});
  return model;
}

inline TensorMap Images(int64_t batch) {
  return {{"data", RandomTensor({DType::kFloat, {batch, 3, 224, 224}}, -1, 1)}};
}

}  // namespace doppio
