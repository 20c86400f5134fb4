#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "doppio/operator.h"
#include "doppio/traits.h"
#include "kernels/common/window.h"
#include "kernels/gemm/bounds.h"

// The float convolutions, for the passes that change them.

namespace doppio {

struct ConvLayer;
struct Filter;

// What Conv and ConvTranspose have in common.
struct Convolution {
  static constexpr int kX = 0, kWeights = 1, kBias = 2, kResidual = 3;

  // `window.order` is the order of X, Y and the residual, which a rule may change.
  Window window{};
  Order weights_order = Order::kNchw;  // The order that the net gave.
  int declared_rank = 0;               // The spatial rank that the operator's name demands, or 0.
  Bounds bounds{};
  // The operator has taken over a transposition of X from NCHW, or of Y to it.
  bool reads_nchw = false, writes_nchw = false;
  int64_t constant_bytes = 0;  // As in ConvSetting.

  Order x_order() const { return reads_nchw ? Order::kNchw : window.order; }
  Order y_order() const { return writes_nchw ? Order::kNchw : window.order; }

  // Null unless the node is a Conv of any name or a ConvTranspose.
  static Convolution* Of(const Node& node);
  // The spatial dimensions that `node`, whose struct this is, needs of X; 0 if only a run can tell.
  int SpatialRank(const Node& node) const;
  // The shape of the weights, if they are constant, not empty and of a possible rank; else null.
  static const Shape* ConstantWeights(const Node& node);

  std::optional<traits::ChannelsLast> ChannelsLastForm(const Node& node);
  template <class Op>
  static void DeclareTraits(const Declaration<Op>& op) {
    op.States([](Op& conv, const Node& node) {
        return conv.ChannelsLastForm(node);
      }).States([](Op& conv) { return traits::ClampsTo(conv.bounds.low, conv.bounds.high); });
  }

  void Configure(Setup&) { weights_order = window.order; }
  void Validate() const { window.Validate(); }
};

// Y = Limit(scale * convolution(X, W) + b + residual). Rules set the members below, and give it the
// input kResidual, which has X's rank and order.
struct Conv : Convolution {
  std::vector<float> scale{};  // For each output channel; empty for 1.
  // Zeros around X that the window's arguments do not count: before each spatial axis, and after.
  std::array<int64_t, kMaxSpatialRank> zeros_before{}, zeros_after{};
  bool residual_broadcasts = false;
  // If not empty, the convolution is of Limit(X * input_scale + input_shift), by channel.
  std::vector<float> input_scale{}, input_shift{};
  Bounds input_bounds{};
  std::string activation = "identity";

  // Checks X against the weights, and plans the convolution.
  ConvLayer LayerFor(const Shape& x, const Filter& filter) const;

  void Configure(Setup& setup);
  void Pack(PackContext& ctx) const;
  void Infer(InferContext& ctx) const;
  void Run(OpContext& ctx) const;
};

// A Conv without a residual whose X comes in parts: input kX, and then those after the bias.
struct ConvOfParts : Conv {
  void Infer(InferContext& ctx) const;
  void Run(OpContext& ctx) const;
};

struct ConvTranspose : Convolution {
  void Pack(PackContext& ctx) const;
  void Infer(InferContext& ctx) const;
  void Run(OpContext& ctx) const;
};

}  // namespace doppio
