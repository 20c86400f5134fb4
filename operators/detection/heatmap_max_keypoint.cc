#include <algorithm>
#include <cmath>

#include "kernels/reduce/kernels.h"
#include "operators/detection/boxes.h"

namespace doppio {
namespace {

struct Peak {
  float x, y, score;
};

// Takes one Newton step from the greatest pixel, at most a pixel and a half along either axis.
Peak Refine(const float* map, int64_t side, int64_t greatest) {
  const int64_t row = greatest / side, column = greatest % side;
  const auto at = [&](int dx, int dy) {
    const auto mirrored = [&](int64_t i, int d) {
      return i + d < 0 || i + d == side ? i - d : i + d;
    };
    return map[mirrored(row, dy) * side + mirrored(column, dx)];
  };
  const float gx = (at(1, 0) - at(-1, 0)) / 2, gy = (at(0, 1) - at(0, -1)) / 2;
  const float hxx = at(-1, 0) - 2 * at(0, 0) + at(1, 0), hyy = at(0, -1) - 2 * at(0, 0) + at(0, 1);
  const float hxy = (at(1, 1) - at(-1, 1) - at(1, -1) + at(-1, -1)) / 4;
  const float determinant = hxx * hyy - hxy * hxy;
  Peak peak{static_cast<float>(column), static_cast<float>(row), at(0, 0)};
  if (!(std::abs(determinant) >= 1e-4F)) return peak;
  float dx = (hxy * gy - hyy * gx) / determinant, dy = (hxy * gx - hxx * gy) / determinant;
  const float excess = std::max({std::abs(dx), std::abs(dy), 1.5F}) / 1.5F;
  dx /= excess;
  dy /= excess;
  const float rise = gx * dx + gy * dy + (hxx * dx * dx + hyy * dy * dy) / 2 + hxy * dx * dy;
  return {peak.x + dx, peak.y + dy, peak.score + rise};
}

struct HeatmapMaxKeypoint {
  bool softmax = false;

  void Infer(InferContext& ctx) const {
    const Shape &maps = ctx.InputShape(0), &boxes = ctx.InputShape(1);
    DOPPIO_CHECK(maps.rank() == 4 && maps[2] >= 2 && maps[2] == maps[3],
                 "expected square heatmaps, [R, K, S, S] with S at least 2, but got ", maps);
    DOPPIO_CHECK(boxes.rank() == 2 && boxes[0] == maps[0] && boxes[1] >= 4,
                 "expected boxes of the shape [", maps[0], ", 4] but got ", boxes);
    ctx.SetOutput(0, DType::kFloat, {maps[0], 4, maps[1]});
  }

  void Run(OpContext& ctx) const {
    if (ctx.OutputShape(0).size() == 0) return;
    const Shape& shape = ctx.InputShape(0);
    const int64_t keypoints = shape[1], side = shape[2];
    ctx.ParallelFor(shape[0] * keypoints, GrainForBytes(16 * side * side), [&](Range part) {
      for (int64_t i = part.begin; i < part.end; ++i) {
        const std::span<const float> map = Range{i, i + 1}.Of(ctx.Input<float>(0), side * side);
        const int64_t region = i / keypoints;
        int64_t greatest = 0;
        kernels::FindExtremes(map.data(), {1, side * side, 1}, 1, true, &greatest);
        const Peak peak = Refine(map.data(), side, greatest);
        const Box box = BoxAt(ctx.Input<float>(1).data() + region * ctx.InputShape(1)[1]);
        const auto place = [&](float low, float high, float pixel) {
          return low + (pixel + 0.5F) * std::max(high - low, 1.0F) / static_cast<float>(side);
        };
        float* y = ctx.Output<float>(0).data() + region * 4 * keypoints + i % keypoints;
        y[0] = place(box.x1, box.x2, peak.x);
        y[keypoints] = place(box.y1, box.y2, peak.y);
        y[2 * keypoints] = peak.score;
        y[3 * keypoints] = softmax ? 1 / kernels::SumOfExponentials(map, map[greatest]) : 0;
      }
    });
  }
};

DOPPIO_OPERATOR(HeatmapMaxKeypoint)
    .Doc("Finds the peak of each heatmap to a fraction of a pixel, and places it in its box.")
    .Arg("should_output_softmax", &HeatmapMaxKeypoint::softmax,
         "Gives the greatest pixel's softmax probability instead of 0.")
    .Input("heatmaps", types::kFloat, "[R, K, S, S], for K keypoints in each of R boxes.")
    .Input("bboxes", types::kFloat, "Rows that begin with (x1, y1, x2, y2).")
    .Output("keypoints", "[R, 4, K]: x, y, score and probability.");

}  // namespace
}  // namespace doppio
