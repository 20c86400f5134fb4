#include "operators/detection/boxes.h"

#include <algorithm>

#include "kernels/reduce/ranking.h"

namespace doppio {

void Rois::Check(const Shape& shape, int64_t box_size) {
  DOPPIO_CHECK(shape.rank() == 2 && (shape[1] == box_size || shape[1] == box_size + 1),
               "expected regions of the shape [R, ", box_size, "] or [R, ", box_size + 1,
               "] but got ", shape);
}

Rois::Rois(const Tensor& rois, int64_t box_size)
    : values_(rois.values<float>().data()), box_size_(box_size) {
  Check(rois.shape(), box_size);
  count_ = rois.dim(0);
  columns_ = rois.dim(1);
}

int64_t Rois::image(int64_t i, int64_t images) const {
  const double index = raw_image(i);
  DOPPIO_CHECK(index >= 0 && index < static_cast<double>(images), "region ", i, " is in image ",
               raw_image(i), " but there are ", images, " images");
  return static_cast<int64_t>(index);
}

float* WriteRoi(float image, const Box& box, float* row) {
  return std::ranges::copy(std::array{image, box.x1, box.y1, box.x2, box.y2}, row).out;
}

std::span<float> MakeFloats(const OpContext& ctx, int output, const Shape& shape) {
  ctx.MakeOutput(output, {DType::kFloat, shape});
  return ctx.Output<float>(output);
}

void Ranking::CheckCount(int64_t count) {
  DOPPIO_CHECK(count <= INT32_MAX, "at most ", INT32_MAX, " boxes can be ranked, not ", count);
}

Ranking::Ranking(std::span<const float> scores, int64_t limit)
    : positions_(limit > 0 ? std::min<int64_t>(limit, std::ssize(scores)) : std::ssize(scores)) {
  kernels::FindLargest(scores, positions_.span());
}

void BoxList::Append(const float* box) {
  if (convention_.rotated) {
    rotated_.data()[size_++] = RotatedBox(box);
    return;
  }
  int64_t row = 0;
  for (const float value : {box[0], box[1], box[2], box[3], convention_.Area(BoxAt(box))}) {
    rows_.data()[row++ * capacity_ + size_] = value;
  }
  ++size_;
}

bool BoxList::AppendIfApart(const float* box, float limit) {
  const bool overlaps =
      convention_.rotated
          ? std::any_of(rotated_.data(), rotated_.data() + size_,
                        [own = RotatedBox(box), limit](const RotatedBox& other) {
                          return !(own.Overlap(other) <= limit);
                        })
          : kernels::OverlapsAny(BoxAt(box), convention_.Area(BoxAt(box)), Table(), limit);
  if (!overlaps) Append(box);
  return !overlaps;
}

void BoxList::Overlaps(const float* box, float* overlaps) const {
  if (!convention_.rotated) {
    return kernels::Overlaps(BoxAt(box), convention_.Area(BoxAt(box)), Table(), overlaps);
  }
  const RotatedBox own(box);
  for (int64_t i = 0; i < size_; ++i) overlaps[i] = own.Overlap(rotated_.data()[i]);
}

}  // namespace doppio
