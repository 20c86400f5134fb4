#include "doppio/detail/quantization.h"

#include <bit>
#include <cmath>

#include "doppio/detail/shape.h"

namespace doppio {
namespace {

// By its bits, because the host may have set the processor to take subnormal numbers for zero.
bool IsValidScale(float scale) { return std::bit_cast<int32_t>(scale) > 0 && std::isfinite(scale); }

}  // namespace

Quantization Quantization::PerTensor(float scale, int32_t zero_point) {
  DOPPIO_CHECK(IsValidScale(scale), "a scale must be positive and finite, not ", scale);
  Quantization result;
  result.scale_ = scale;
  result.zero_point_ = zero_point;
  return result;
}

Quantization Quantization::PerChannel(std::vector<float> scales, std::vector<int32_t> zero_points,
                                      int axis) {
  DOPPIO_CHECK(scales.size() == zero_points.size(), "there are ", scales.size(), " scales but ",
               zero_points.size(), " zero points");
  for (size_t i = 0; i < scales.size(); ++i) {
    DOPPIO_CHECK(IsValidScale(scales[i]),
                 "a scale must be positive and finite, but that of channel ", i, " is ", scales[i]);
  }
  Quantization result;
  result.scale_ = 1;
  result.channels_ =
      std::make_shared<Channels>(Channels{std::move(scales), std::move(zero_points)});
  return result.WithAxis(axis);
}

Quantization Quantization::WithAxis(int axis) const {
  DOPPIO_CHECK(channels_ != nullptr, "only a per-channel quantization has an axis");
  DOPPIO_CHECK(axis >= 0 && axis < kMaxRank, "the channel axis ", axis, " is out of range");
  Quantization result = *this;
  result.axis_ = axis;
  return result;
}

bool Quantization::SameChannels(const Quantization& other) const {
  return channels_ && other.channels_ && channels_->scales == other.channels_->scales &&
         channels_->zero_points == other.channels_->zero_points;
}

}  // namespace doppio
