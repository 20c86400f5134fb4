#include "operators/int8/packed_filter.h"

#include <atomic>
#include <utility>

namespace doppio {

std::vector<OutputChannel> MatrixFilter::Pack(const WorkContext& ctx, CodeFilter filter,
                                              const WindowAxis& width) {
  MergeGroups(filter, kernels::FastestKernels().lanes);
  inputs_ = filter.inputs();
  // A segment is a piece of the window that is contiguous in the image.
  const int64_t size = filter.groups == 1 && width.dilation == 1 ? width.kernel * inputs_ : inputs_;
  std::vector<uint8_t> zero_points;
  for (const OutputChannel& channel : filter.channels) zero_points.push_back(channel.zero_point);
  for (const auto* entry : {&kernels::FastestKernels(), &kernels::WordKernels()}) {
    matrix_.Reset(*entry, filter.groups, zero_points, filter.depth() / size, size);
    ctx.ParallelFor(filter.groups * matrix_.panels_per_group(),
                    GrainForBytes(8 * entry->panel * filter.depth()),
                    [&](Range panels) { matrix_.PackPanels(filter.Row(0), panels); });
    if (matrix_.SplitSaturatingPairs()) break;
  }

  std::vector<OutputChannel> placed(filter.groups * matrix_.columns());
  for (int64_t i = 0; i < filter.outputs(); ++i) {
    OutputChannel& channel =
        placed[i / matrix_.outputs() * matrix_.columns() + i % matrix_.outputs()];
    channel = filter.channels[i];
    const int64_t off_centre = channel.zero_point - kernels::CodeMatrix::kCentre;
    channel.correction =
        matrix_.kernels().input_offset * (channel.weight_sum + filter.depth() * off_centre);
  }
  return placed;
}

void PackedFilter::Pack(const WorkContext& ctx, CodeFilter filter, const WindowGeometry& window,
                        const OutputCodes& output) {
  static std::atomic<uint64_t> packings = 0;  // Only a source of distinct numbers.
  packing_ = packings.fetch_add(1, std::memory_order_relaxed) + 1;
  outputs_ = filter.outputs();
  SumWeights(filter);
  is_depthwise_ = !output.dequantize_output && DepthwiseFilter::Suits(filter, window);
  channels_ = is_depthwise_ ? depthwise_.Pack(std::move(filter), window)
                            : matrix_.Pack(ctx, std::move(filter), window.width());
}

void PackedFilter::Convolve(const OpContext& ctx, const uint8_t* x, int64_t batch,
                            const WindowGeometry& geometry, const OutputCodes& output,
                            ChannelTerms& terms, void* y) const {
  const Quantization& from = ctx.InputType(0).quantization;
  const Quantization& to = ctx.OutputType(0).quantization;
  terms.Update(channels_, packing_, ctx, to, output);
  kernels::FloatResults floats{.y = static_cast<float*>(y),
                               .y_stride = outputs_,
                               .low = output.bounds.low,
                               .high = output.bounds.high};
  const CodeConvolution convolution{
      .x = x,
      .batch = batch,
      .geometry = geometry,
      .padding = static_cast<uint8_t>(from.zero_point()),
      .requantization = to ? terms.Into(output.RangeIn(to)) : terms.Into(floats),
      .y = static_cast<uint8_t*>(y)};
  if (is_depthwise_) {
    depthwise_.Convolve(ctx, convolution);
  } else {
    matrix_.Convolve(ctx, convolution);
  }
}

}  // namespace doppio
