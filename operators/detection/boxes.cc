#include "operators/detection/boxes.h"

#include <algorithm>

#include "kernels/reduce/ranking.h"

namespace doppio {

void Rois::Check(const Shape& shape) {
  DOPPIO_CHECK(shape.rank() == 2 && (shape[1] == 4 || shape[1] == 5),
               "expected regions of the shape [R, 4] or [R, 5] but got ", shape);
}

Rois::Rois(const Tensor& rois) : values_(rois.values<float>().data()) {
  Check(rois.shape());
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

void BoxList::Append(const Box& box) {
  int64_t row = 0;
  for (const float value : {box.x1, box.y1, box.x2, box.y2, convention_.Area(box)}) {
    rows_.data()[row++ * capacity_ + size_] = value;
  }
  ++size_;
}

bool BoxList::AppendIfApart(const Box& box, float limit) {
  if (kernels::OverlapsAny(box, convention_.Area(box), Table(), limit)) return false;
  Append(box);
  return true;
}

void BoxList::Overlaps(const Box& box, float* overlaps) const {
  kernels::Overlaps(box, convention_.Area(box), Table(), overlaps);
}

}  // namespace doppio
