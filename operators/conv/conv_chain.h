#pragma once

#include <optional>
#include <string>
#include <vector>

#include "operators/conv/conv.h"

namespace doppio {

// A Conv, and the layers after it that a pass has joined to it. All have constant weights and two
// spatial dimensions, and hand their results on in NHWC. A residual is added to the last.
struct ConvChain : Conv {
  struct Follower {
    std::string description;  // For errors.
    // Without weights it takes maxima, and only its window counts.
    Conv op;
    std::optional<Tensor> weights{}, bias{};
  };
  std::vector<Follower> followers{};

  void Pack(PackContext& ctx) const;
  void Infer(InferContext& ctx) const;
  void Run(OpContext& ctx) const;
};

}  // namespace doppio
