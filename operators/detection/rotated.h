#pragma once

#include <cstdint>

#include "doppio/detail/declaration.h"
#include "kernels/detection/kernels.h"

// Rotated boxes are five numbers: the centre's x and y, the width, the height, and an angle in
// degrees, counter-clockwise on the screen.

namespace doppio {

class RotatedBox {
 public:
  RotatedBox() = default;
  explicit RotatedBox(const float* values);

  // The place of the point (u, v) from the centre, along the box's own axes.
  struct Point {
    double x, y;
  };
  Point At(double u, double v) const {
    return {x_ + u * cos_ + v * sin_, y_ - u * sin_ + v * cos_};
  }

  // The intersection over the union.
  float Overlap(const RotatedBox& other) const;

 private:
  double Intersection(const RotatedBox& other) const;

  double x_ = 0, y_ = 0, half_width_ = 0, half_height_ = 0, cos_ = 1, sin_ = 0, radius_ = 0;
};

// The arguments for moving rotated boxes.
struct AngleRules {
  bool bounded = true;
  int64_t low = -90, high = 90;
  float clip_threshold = 1;

  static void Declare(const Declaration<AngleRules>& args);
  void Validate() const;

  // Writes the box that five deltas make of `box`. One that is nearly upright is clipped.
  void Decode(const float* box, const kernels::BoxCoding& coding, const float* deltas,
              float* y) const;
};

}  // namespace doppio
