#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "doppio/detail/export.h"

namespace doppio {

// How a tensor's integers stand for real numbers: real = (integer - zero_point) * scale, with one
// pair for the tensor or one for each index along an axis. Immutable; copies do not allocate.
class DOPPIO_API Quantization {
 public:
  Quantization() = default;  // Not quantized.

  // Both throw unless every scale is positive and finite.
  static Quantization PerTensor(float scale, int32_t zero_point);
  static Quantization PerChannel(std::vector<float> scales, std::vector<int32_t> zero_points,
                                 int axis);

  explicit operator bool() const { return scale_ != 0; }
  bool per_channel() const { return axis_ >= 0; }
  int axis() const { return axis_; }  // -1 unless per channel.

  // The pair of a per-tensor quantization.
  float scale() const { return scale_; }
  int32_t zero_point() const { return zero_point_; }

  // One entry per channel, or a single one.
  std::span<const float> scales() const {
    return channels_ ? std::span<const float>(channels_->scales) : std::span(&scale_, 1);
  }
  std::span<const int32_t> zero_points() const {
    return channels_ ? std::span<const int32_t>(channels_->zero_points)
                     : std::span(&zero_point_, 1);
  }

  // The same per-channel pairs along another axis.
  Quantization WithAxis(int axis) const;

  bool operator==(const Quantization& other) const {
    return scale_ == other.scale_ && zero_point_ == other.zero_point_ && axis_ == other.axis_ &&
           (channels_ == other.channels_ || SameChannels(other));
  }

 private:
  struct Channels {
    std::vector<float> scales;
    std::vector<int32_t> zero_points;
  };
  bool SameChannels(const Quantization& other) const;

  float scale_ = 0;
  int32_t zero_point_ = 0;
  int axis_ = -1;
  std::shared_ptr<const Channels> channels_;
};

}  // namespace doppio
