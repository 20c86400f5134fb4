#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/int8/code_matrix.h"
#include "operators/int8/filter.h"

namespace doppio {

// One convolution of NHWC images that are not empty.
struct CodeConvolution {
  const uint8_t* x;
  int64_t batch;
  WindowGeometry geometry;
  uint8_t padding;  // The input's zero point.
  kernels::Requantization requantization;
  uint8_t* y;
};

// Weights for a convolution as a matrix product, whose rows are read from the image where they lie.
class MatrixFilter {
 public:
  // Returns the channels in the order of the kernel's columns.
  std::vector<OutputChannel> Pack(const WorkContext& ctx, CodeFilter filter,
                                  const WindowAxis& width);
  void Convolve(const WorkContext& ctx, const CodeConvolution& convolution) const;

 private:
  kernels::CodeMatrix matrix_;
  int64_t inputs_ = 0;  // Of one group.
};

// Weights for a convolution that takes each channel of a two-dimensional map on its own or, where
// a word holds four operands, each two or four.
class DepthwiseFilter {
 public:
  static bool Suits(const CodeFilter& filter, const WindowGeometry& window);
  // Returns the channels in the kernel's order.
  std::vector<OutputChannel> Pack(CodeFilter filter, const WindowGeometry& window);
  void Convolve(const WorkContext& ctx, const CodeConvolution& convolution) const;

 private:
  const kernels::ProductKernels* kernels_ = nullptr;
  int64_t channels_ = 0, bundle_rows_ = 0;
  int64_t words_per_column_ = 0;
  std::vector<int64_t> first_taps_, taps_;
  Buffer<int32_t> weights_;
};

// The packed weights of any Int8 product.
class PackedFilter {
 public:
  // Only the kernel, strides and dilations of `window` count.
  void Pack(const WorkContext& ctx, CodeFilter filter, const WindowGeometry& window,
            const OutputCodes& output);

  // Convolves `x`, which is quantized as input 0, into `y`, which has the type of output 0.
  void Convolve(const OpContext& ctx, const uint8_t* x, int64_t batch,
                const WindowGeometry& geometry, const OutputCodes& output, ChannelTerms& terms,
                void* y) const;

 private:
  uint64_t packing_ = 0;  // Unique to each call of Pack.
  int64_t outputs_ = 0;
  bool is_depthwise_ = false;
  MatrixFilter matrix_;
  DepthwiseFilter depthwise_;
  std::vector<OutputChannel> channels_;
};

}  // namespace doppio
