#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "doppio/detail/declaration.h"
#include "doppio/detail/shape.h"

// Feature maps, and the windows that convolutions and pools slide over them.

namespace doppio {

// These take the shape of a feature map, or of a convolution's weights, and throw below rank 2.
int ChannelAxis(const Shape& map, Order order);
inline int64_t Channels(const Shape& map, Order order) { return map[ChannelAxis(map, order)]; }
std::span<const int64_t> SpatialDims(const Shape& map, Order order);

inline constexpr int kMaxSpatialRank = 3;

// A window's course along one axis. Tap k joins position i of the output with position Start(i) +
// k * dilation of the input, which may lie in the padding. A transposed window exchanges the roles
// of input and output. No field exceeds 2^31, so sums and products of two cannot overflow.
struct WindowAxis {
  int64_t input = 1, output = 1, kernel = 1, stride = 1, dilation = 1;
  // Negative only where legacy_pad 2 centres windows that are narrower than their stride.
  int64_t pad_begin = 0, pad_end = 0;

  int64_t Start(int64_t i) const { return i * stride - pad_begin; }
  bool operator==(const WindowAxis&) const = default;
};

// Always three axes: those that the map lacks come first and have the defaults above, so code for
// three spatial dimensions serves one and two as well.
struct WindowGeometry {
  int rank = 0;  // The map's own spatial dimensions.
  std::array<WindowAxis, kMaxSpatialRank> axes{};

  const WindowAxis& depth() const { return axes[0]; }
  const WindowAxis& height() const { return axes[1]; }
  const WindowAxis& width() const { return axes[2]; }
  // Products over the axes, which do not overflow.
  int64_t input_size() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t output_size() const { return axes[0].output * axes[1].output * axes[2].output; }
  int64_t kernel_size() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }

  Shape OutputShape(int64_t batch, int64_t channels, Order order) const;
  bool operator==(const WindowGeometry&) const = default;
};

// Caffe2's arguments for convolutions and pools. An operator holds one as a member, declares it as
// in `.With(&Op::window, Window::DeclareConvolution)`, and calls its Validate from its own.
struct Window {
  // One quantity in its three spellings, such as kernels, kernel, and kernel_h with kernel_w. The
  // first of them that is given counts.
  struct PerAxis {
    std::vector<int64_t> list;
    std::optional<int64_t> all, height, width;
  };

  Order order = Order::kNchw;
  int64_t group = 1;
  int64_t legacy_pad = 0;
  bool global_pooling = false;
  PerAxis kernel, stride, dilation, adj;
  std::vector<int64_t> pads;
  std::optional<int64_t> pad, pad_t, pad_l, pad_b, pad_r;

  // Each also accepts the engines' tuning arguments, such as exhaustive_search, and ignores them.
  static void DeclarePool(const Declaration<Window>& window);
  static void DeclareConvolution(const Declaration<Window>& window);
  static void DeclareTransposedConvolution(const Declaration<Window>& window);

  // Checks the arguments as far as that is possible without the input.
  void Validate() const;

  // The geometry over a map with these spatial dimensions, one to three and none of them 0. With
  // the weights' spatial dimensions the kernel arguments are optional, but must agree. Both throw
  // unless there is at least one output position, and allocate nothing.
  WindowGeometry Forward(std::span<const int64_t> input,
                         std::span<const int64_t> weights = {}) const;
  WindowGeometry Transposed(std::span<const int64_t> input, std::span<const int64_t> weights) const;
};

}  // namespace doppio
