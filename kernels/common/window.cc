#include "kernels/common/window.h"

#include <algorithm>

#include "core/base/error_kind.h"

namespace doppio {
namespace {

// Values of legacy_pad, where 1 is VALID. 4 and 5 are not Caffe2's, but ONNX's SAME_UPPER and
// SAME_LOWER.
constexpr int64_t kExplicit = 0, kSame = 2, kCaffePooling = 3, kSameLower = 5;

constexpr int64_t kMaxExtent = int64_t{1} << 31;

void CheckRange(const char* name, int64_t value, int64_t least) {
  DOPPIO_CHECK(value >= least && value <= kMaxExtent, name, " must be between ", least, " and ",
               kMaxExtent, " but is ", value);
}

void CheckRange(const char* name, const Window::PerAxis& arg, int64_t least) {
  for (const int64_t value : arg.list) CheckRange(name, value, least);
  for (const auto& value : {arg.all, arg.height, arg.width}) {
    if (value) CheckRange(name, *value, least);
  }
}

int64_t ValueAt(const char* name, const Window::PerAxis& arg, size_t axis, size_t rank,
                int64_t fallback) {
  if (!arg.list.empty()) {
    DOPPIO_CHECK(arg.list.size() == rank, name, "s has ", arg.list.size(),
                 " values but the input has ", rank, " spatial dimensions");
    return arg.list[axis];
  }
  if (arg.all) return *arg.all;
  if (!arg.height && !arg.width) return fallback;
  DOPPIO_CHECK(rank == 2, name, "_h and ", name, "_w need 2 spatial dimensions but the input has ",
               rank);
  return (axis == 0 ? arg.height : arg.width).value_or(fallback);
}

// `side` counts the beginnings of all axes, then their ends.
int64_t PadAt(const Window& window, size_t side, size_t rank) {
  if (!window.pads.empty()) {
    DOPPIO_CHECK(window.pads.size() == 2 * rank, "pads has ", window.pads.size(),
                 " values but the input's ", rank, " spatial dimensions need ", 2 * rank);
    return window.pads[side];
  }
  if (window.pad) return *window.pad;
  if (!window.pad_t && !window.pad_l && !window.pad_b && !window.pad_r) return 0;
  DOPPIO_CHECK(rank == 2, "pad_t, pad_l, pad_b and pad_r need 2 spatial dimensions but the input ",
               "has ", rank);
  return std::array{window.pad_t, window.pad_l, window.pad_b, window.pad_r}[side].value_or(0);
}

// Everything about an axis but its output and any padding that legacy_pad implies.
WindowAxis ReadAxis(const Window& window, std::span<const int64_t> input,
                    std::span<const int64_t> weights, size_t i) {
  const size_t rank = input.size();
  WindowAxis axis{.input = input[i]};
  CheckRange("each spatial dimension of the input", axis.input, 1);
  if (window.global_pooling) {
    axis.kernel = axis.input;
  } else {
    axis.kernel = ValueAt("kernel", window.kernel, i, rank, weights.empty() ? 0 : weights[i]);
    DOPPIO_CHECK(weights.empty() || axis.kernel == weights[i], "the kernel argument is ",
                 axis.kernel, " on spatial axis ", i, " but the weights' kernel is ", weights);
    CheckRange("kernel", axis.kernel, 1);
  }
  axis.stride = ValueAt("stride", window.stride, i, rank, 1);
  axis.dilation = ValueAt("dilation", window.dilation, i, rank, 1);
  axis.pad_begin = PadAt(window, i, rank);
  axis.pad_end = PadAt(window, i + rank, rank);
  DOPPIO_CHECK(!window.global_pooling || (axis.stride == 1 && axis.dilation == 1 &&
                                          axis.pad_begin == 0 && axis.pad_end == 0),
               "global_pooling takes no stride, dilation or padding");
  return axis;
}

// Caffe rounds the output's size up, but drops a last window that would start in the padding.
void PadLikeCaffe(WindowAxis& axis) {
  const int64_t room = axis.input + 2 * axis.pad_begin - axis.kernel + axis.stride;
  axis.pad_end = axis.pad_begin;
  if (room <= 0 || room % axis.stride == 0) return;
  if (axis.pad_begin == 0 || axis.Start(room / axis.stride) < axis.input) {
    axis.pad_end += axis.stride;
  }
}

void SlideForward(int64_t legacy_pad, WindowAxis& axis) {
  DOPPIO_CHECK((legacy_pad != kSame && legacy_pad != kCaffePooling) || axis.dilation == 1,
               "legacy_pad ", legacy_pad, " needs a dilation of 1 but got ", axis.dilation);
  const int64_t reach = axis.dilation * (axis.kernel - 1) + 1;
  if (legacy_pad == kCaffePooling) {
    PadLikeCaffe(axis);
  } else if (legacy_pad >= kSame) {
    int64_t needed = (DivideUp(axis.input, axis.stride) - 1) * axis.stride + reach - axis.input;
    if (legacy_pad != kSame) needed = std::max<int64_t>(needed, 0);
    axis.pad_begin = (legacy_pad == kSameLower ? needed + 1 : needed) / 2;
    axis.pad_end = needed - axis.pad_begin;
  }
  const int64_t padded = axis.input + axis.pad_begin + axis.pad_end;
  DOPPIO_CHECK(reach <= padded, "a window of ", reach, " does not fit an input of ", axis.input,
               " padded to ", padded);
  CheckRange("the padded input's size", padded, 1);
  axis.output = (padded - reach) / axis.stride + 1;
}

// `finish(axis, index)` gives each axis its output.
template <class F>
WindowGeometry Measure(const Window& window, std::span<const int64_t> input,
                       std::span<const int64_t> weights, const F& finish) {
  const size_t rank = input.size();
  DOPPIO_CHECK(rank >= 1 && rank <= kMaxSpatialRank,
               "expected 1 to 3 spatial dimensions but the input has ", rank, ": ", input);
  DOPPIO_CHECK(weights.empty() || weights.size() == rank, "the input has the spatial dimensions ",
               input, " but the weights have ", weights);
  WindowGeometry geometry{.rank = static_cast<int>(rank)};
  int64_t inputs = 1, outputs = 1, taps = 1;
  for (size_t i = 0; i < rank; ++i) {
    WindowAxis& axis = geometry.axes[kMaxSpatialRank - rank + i];
    axis = ReadAxis(window, input, weights, i);
    finish(axis, i);
    inputs = CheckedMultiply(inputs, axis.input);
    outputs = CheckedMultiply(outputs, axis.output);
    taps = CheckedMultiply(taps, axis.kernel);
  }
  return geometry;
}

void DeclarePerAxis(const Declaration<Window>& window, Window::PerAxis Window::* member,
                    const std::array<const char*, 4>& names, const char* doc) {
  using PerAxis = Window::PerAxis;
  window.With(member, [&](const Declaration<PerAxis>& arg) {
    arg.Arg(names[0], &PerAxis::all, doc)
        .Arg(names[1], &PerAxis::list, "The same, for each spatial axis.")
        .Arg(names[2], &PerAxis::height, "The same, for the height alone.")
        .Arg(names[3], &PerAxis::width, "The same, for the width alone.");
  });
}

void DeclareShared(const Declaration<Window>& window) {
  DeclareOrder(window);
  DeclarePerAxis(window, &Window::kernel, {"kernel", "kernels", "kernel_h", "kernel_w"},
                 "The window's size on every axis.");
  DeclarePerAxis(window, &Window::stride, {"stride", "strides", "stride_h", "stride_w"},
                 "The step between windows on every axis; 1 if not given.");
  DeclarePerAxis(window, &Window::dilation, {"dilation", "dilations", "dilation_h", "dilation_w"},
                 "The step between a window's taps on every axis; 1 if not given.");
  window.Arg("pad", &Window::pad, "The padding on every side; 0 if not given.")
      .Arg("pads", &Window::pads, "The padding before each spatial axis, then after each.")
      .Arg("pad_t", &Window::pad_t, "The padding at the top.")
      .Arg("pad_l", &Window::pad_l, "The padding on the left.")
      .Arg("pad_b", &Window::pad_b, "The padding at the bottom.")
      .Arg("pad_r", &Window::pad_r, "The padding on the right.")
      .Arg("legacy_pad", &Window::legacy_pad,
           "0 pads as given, 1 not at all, 2 so that the output is the input divided by the stride "
           "and rounded up, and 3 rounds the output's size up as Caffe's pooling does. 4 and 5, "
           "which Caffe2 lacks, are ONNX's SAME_UPPER and SAME_LOWER.");
  for (const char* name :
       {"algo", "convolution_transform_strategy", "cudnn_exhaustive_search", "cudnn_state",
        "deterministic", "enable_tensor_core", "exhaustive_search", "float16_compute", "force_algo",
        "force_algo_dgrad", "force_algo_fwd", "force_algo_wgrad", "no_bias", "shared_buffer",
        "use_cudnn", "ws_nbytes_limit"}) {
    window.IgnoredArg(name);
  }
}

}  // namespace

int ChannelAxis(const Shape& map, Order order) {
  DOPPIO_CHECK(map.rank() >= 2, "expected at least 2 dimensions but got the shape ", map);
  return order == Order::kNchw ? 1 : map.rank() - 1;
}

std::span<const int64_t> SpatialDims(const Shape& map, Order order) {
  const bool channels_first = ChannelAxis(map, order) == 1;
  return map.dims().subspan(channels_first ? 2 : 1, map.dims().size() - 2);
}

Shape WindowGeometry::OutputShape(int64_t batch, int64_t channels, Order order) const {
  Shape shape{batch};
  if (order == Order::kNchw) shape.Append(channels);
  for (const WindowAxis& axis : std::span(axes).last(static_cast<size_t>(rank))) {
    shape.Append(axis.output);
  }
  if (order == Order::kNhwc) shape.Append(channels);
  return shape;
}

void Window::DeclarePool(const Declaration<Window>& window) {
  DeclareShared(window);
  window.Arg("global_pooling", &Window::global_pooling, "Makes the window the whole map.");
}

void Window::DeclareConvolution(const Declaration<Window>& window) {
  DeclareShared(window);
  window.Arg("group", &Window::group, "The number of channel groups, each convolved on its own.");
}

void Window::DeclareTransposedConvolution(const Declaration<Window>& window) {
  DeclareConvolution(window);
  DeclarePerAxis(window, &Window::adj, {"adj", "adjs", "adj_h", "adj_w"},
                 "Further outputs at the end of every axis, at most the stride; 0 if not given.");
}

void Window::Validate() const {
  CheckRange("group", group, 1);
  CheckRange("kernel", kernel, global_pooling ? 0 : 1);
  CheckRange("stride", stride, 1);
  CheckRange("dilation", dilation, 1);
  CheckRange("adj", adj, 0);
  DOPPIO_CHECK(legacy_pad >= kExplicit && legacy_pad <= kSameLower,
               "legacy_pad must be from 0 to 5 but is ", legacy_pad);
  const auto check_pad = [this](int64_t value) {
    CheckRange("padding", value, 0);
    DOPPIO_CHECK(value == 0 || legacy_pad == kExplicit || legacy_pad == kCaffePooling,
                 "legacy_pad ", legacy_pad, " chooses the padding itself, but a padding of ", value,
                 " is given");
  };
  for (const int64_t value : pads) check_pad(value);
  for (const auto& value : {pad, pad_t, pad_l, pad_b, pad_r}) check_pad(value.value_or(0));
}

WindowGeometry Window::Forward(std::span<const int64_t> input,
                               std::span<const int64_t> weights) const {
  const int64_t padding = global_pooling ? kExplicit : legacy_pad;
  return Measure(*this, input, weights,
                 [padding](WindowAxis& axis, size_t) { SlideForward(padding, axis); });
}

WindowGeometry Window::Transposed(std::span<const int64_t> input,
                                  std::span<const int64_t> weights) const {
  DOPPIO_CHECK_AS(kUnsupported, legacy_pad < kCaffePooling,
                  "a transposed window does not support legacy_pad ", legacy_pad);
  return Measure(*this, input, weights, [&](WindowAxis& axis, size_t i) {
    DOPPIO_CHECK(axis.dilation == 1, "a transposed window needs a dilation of 1 but got ",
                 axis.dilation);
    const int64_t extra = ValueAt("adj", adj, i, input.size(), 0);
    DOPPIO_CHECK(extra <= axis.stride, "adj ", extra, " must not exceed the stride ", axis.stride);
    axis.output = axis.Start(axis.input - 1) + axis.kernel + extra - axis.pad_end;
    CheckRange("each spatial dimension of the output", axis.output, 1);
  });
}

}  // namespace doppio
