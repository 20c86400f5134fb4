#pragma once

#include <cstdint>
#include <span>

#include "doppio/operator.h"
#include "kernels/detection/kernels.h"
#include "operators/detection/rotated.h"

// What the detection operators share: boxes, their ranking by score, and their suppression.

namespace doppio {

using kernels::Box;

inline Box BoxAt(const float* corners) { return {corners[0], corners[1], corners[2], corners[3]}; }

// The base of operators that measure boxes.
struct BoxConvention {
  bool legacy_plus_one = true;
  bool rotated = false;

  int64_t box_size() const { return rotated ? 5 : 4; }
  float margin() const { return legacy_plus_one ? 1.0F : 0.0F; }
  float Width(const Box& box) const { return box.x2 - box.x1 + margin(); }
  float Height(const Box& box) const { return box.y2 - box.y1 + margin(); }
  float Area(const Box& box) const { return Width(box) * Height(box); }
};

template <class Op>
void DeclareBoxConvention(const Declaration<Op>& op) {
  op.Arg("legacy_plus_one", &BoxConvention::legacy_plus_one,
         "A box's width is x2 - x1 + 1, not x2 - x1.")
      .IgnoredArg("correct_transform_coords");
}

inline constexpr char kRotatedDoc[] =
    "A box is (centre x, centre y, width, height, angle), in degrees counter-clockwise.";

// Rows of a box, (x1, y1, x2, y2) or a rotated one, each perhaps after the index of its image.
class Rois {
 public:
  // Throws for any other shape.
  static void Check(const Shape& shape, int64_t box_size = 4);
  explicit Rois(const Tensor& rois, int64_t box_size = 4);

  int64_t count() const { return count_; }
  bool has_images() const { return columns_ > box_size_; }
  const float* values(int64_t i) const { return values_ + (i + 1) * columns_ - box_size_; }
  Box box(int64_t i) const { return BoxAt(values(i)); }
  float raw_image(int64_t i) const { return has_images() ? values_[i * columns_] : 0; }
  // Throws unless it is one of the images.
  int64_t image(int64_t i, int64_t images) const;

 private:
  const float* values_;
  int64_t count_, columns_, box_size_;
};

// Writes a row of five, and returns the next row.
float* WriteRoi(float image, const Box& box, float* row);

// Gives a float output its shape, for operators without Infer.
std::span<float> MakeFloats(const OpContext& ctx, int output, const Shape& shape);

// The positions of the best scores, from the best down, in scratch memory. Among equal scores the
// earlier comes first, and NaN is the best of all.
class Ranking {
 public:
  // Throws if that is too many to rank.
  static void CheckCount(int64_t count);
  // Of at most `limit` scores, or of all unless it is positive.
  Ranking(std::span<const float> scores, int64_t limit);

  std::span<int32_t> positions() const { return positions_.span(); }

 private:
  Scratch<int32_t> positions_;
};

// A list of boxes in scratch memory, laid out for comparing one box with all of them.
class BoxList {
 public:
  BoxList(int64_t capacity, const BoxConvention& convention)
      : convention_(convention),
        capacity_(capacity),
        rows_(convention.rotated ? 0 : 5 * capacity),
        rotated_(convention.rotated ? capacity : 0) {}

  int64_t size() const { return size_; }
  // Each `box` has the convention's box_size() values.
  void Append(const float* box);
  // One step of non-maximum suppression: appends the box unless it overlaps one by over `limit`.
  bool AppendIfApart(const float* box, float limit);
  // The box's overlap with each one in the list.
  void Overlaps(const float* box, float* overlaps) const;

 private:
  kernels::BoxTable Table() const { return {rows_.data(), capacity_, size_, convention_.margin()}; }

  BoxConvention convention_;
  int64_t capacity_, size_ = 0;
  Scratch<float> rows_;
  Scratch<RotatedBox> rotated_;
};

}  // namespace doppio
