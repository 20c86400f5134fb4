#include "operators/int8/packed_filter.h"

#include <atomic>
#include <utility>

namespace doppio {

void PackedFilter::Pack(const WorkContext& ctx, CodeFilter filter, const WindowGeometry& window) {
  static std::atomic<uint64_t> packings = 0;  // Only a source of distinct numbers.
  packing_ = packings.fetch_add(1, std::memory_order_relaxed) + 1;
  SumWeights(filter);
  is_depthwise_ = DepthwiseFilter::Suits(filter, window);
  channels_ = is_depthwise_ ? depthwise_.Pack(std::move(filter), window)
                            : matrix_.Pack(ctx, std::move(filter), window.width());
}

void PackedFilter::Convolve(const OpContext& ctx, const uint8_t* x, int64_t batch,
                            const WindowGeometry& geometry, const OutputCodes& output,
                            ChannelTerms& terms, uint8_t* y) const {
  const Quantization& from = ctx.InputType(0).quantization;
  const CodeConvolution convolution{
      .x = x,
      .batch = batch,
      .geometry = geometry,
      .padding = static_cast<uint8_t>(from.zero_point()),
      .requantization = terms.For(channels_, packing_, ctx, ctx.OutputType(0).quantization, output),
      .y = y};
  if (is_depthwise_) {
    depthwise_.Convolve(ctx, convolution);
  } else {
    matrix_.Convolve(ctx, convolution);
  }
}

}  // namespace doppio
