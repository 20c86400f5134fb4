#include "operators/detection/rotated.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace doppio {

RotatedBox::RotatedBox(const float* values)
    : x_(values[0]),
      y_(values[1]),
      half_width_(values[2] / 2.0),
      half_height_(values[3] / 2.0),
      cos_(std::cos(values[4] * std::numbers::pi / 180)),
      sin_(std::sin(values[4] * std::numbers::pi / 180)),
      radius_(std::sqrt(half_width_ * half_width_ + half_height_ * half_height_)) {}

// Sutherland-Hodgman: the other box's corners, in this box's axes, are clipped by each of its
// sides.
double RotatedBox::Intersection(const RotatedBox& other) const {
  // Clipping a convex polygon adds one corner, but rounding might add one for every other edge.
  std::array<Point, 20> polygon, clipped;
  size_t count = 0;
  for (const auto [u, v] : {Point{-1, -1}, Point{1, -1}, Point{1, 1}, Point{-1, 1}}) {
    const Point corner = other.At(u * other.half_width_, v * other.half_height_);
    const double x = corner.x - x_, y = corner.y - y_;
    polygon[count++] = {x * cos_ - y * sin_, x * sin_ + y * cos_};
  }
  // Each step keeps x <= limit, and turns the result by a right angle for the next side.
  for (const double limit : {half_width_, half_height_, half_width_, half_height_}) {
    size_t kept = 0;
    for (size_t i = 0, previous = count - 1; i < count; previous = i++) {
      const Point a = polygon[previous], b = polygon[i];
      if ((a.x <= limit) != (b.x <= limit)) {
        clipped[kept++] = {a.y + (b.y - a.y) * (limit - a.x) / (b.x - a.x), -limit};
      }
      if (b.x <= limit) clipped[kept++] = {b.y, -b.x};
    }
    std::copy_n(clipped.begin(), count = kept, polygon.begin());
  }
  double twice_area = 0;
  for (size_t i = 0, previous = count - 1; i < count; previous = i++) {
    twice_area += polygon[previous].x * polygon[i].y - polygon[i].x * polygon[previous].y;
  }
  return std::abs(twice_area) / 2;
}

float RotatedBox::Overlap(const RotatedBox& other) const {
  const double x = other.x_ - x_, y = other.y_ - y_, reach = radius_ + other.radius_;
  if (x * x + y * y > reach * reach) return 0;
  const double common = Intersection(other);
  const double areas = 4 * (half_width_ * half_height_ + other.half_width_ * other.half_height_);
  return common == 0 ? 0 : static_cast<float>(common / (areas - common));
}

void AngleRules::Declare(const Declaration<AngleRules>& args) {
  args.Arg("angle_bound_on", &AngleRules::bounded,
           "A rotated box's angle outside the bounds moves by their difference, once.")
      .Arg("angle_bound_lo", &AngleRules::low, "The lower bound, in degrees.")
      .Arg("angle_bound_hi", &AngleRules::high, "The upper one, a multiple of 180 further on.")
      .Arg("clip_angle_thresh", &AngleRules::clip_threshold,
           "Rotated boxes are clipped to the image only up to this angle.");
}

void AngleRules::Validate() const {
  DOPPIO_CHECK(
      !bounded || (low >= INT32_MIN && high <= INT32_MAX && low < high && (high - low) % 180 == 0),
      "angle_bound_hi must be a multiple of 180 above angle_bound_lo, but they are ", high, " and ",
      low);
}

void AngleRules::Decode(const float* box, const kernels::BoxCoding& coding, const float* deltas,
                        float* y) const {
  float angle = box[4] + deltas[4] * (180 / std::numbers::pi_v<float>);
  if (bounded && angle < static_cast<float>(low)) {
    angle += static_cast<float>(high - low);
  } else if (bounded && angle > static_cast<float>(high)) {
    angle -= static_cast<float>(high - low);
  }
  for (const int k : {0, 1}) {
    float centre = deltas[k] / coding.weights[k] * box[k + 2] + box[k];
    float side = box[k + 2] * std::exp(std::min(deltas[k + 2] / coding.weights[k + 2],
                                                kernels::kLongestStretch));
    if (std::abs(angle) <= clip_threshold) {
      const float limit = (k == 0 ? coding.width : coding.height) - coding.margin;
      const float half = (side - coding.margin) / 2;
      const float first = std::max(std::min(centre - half, limit), 0.0F);
      const float last = std::max(std::min(centre + half, limit), 0.0F);
      centre = (first + last) / 2;
      side = last - first + coding.margin;
    }
    y[k] = centre * coding.scale;
    y[k + 2] = side * coding.scale;
  }
  y[4] = angle;
}

}  // namespace doppio
