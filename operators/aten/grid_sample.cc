#include <algorithm>
#include <array>
#include <cmath>

#include "doppio/operator.h"

namespace doppio {
namespace {

enum class Interpolation : uint8_t { kBilinear, kNearest };
enum class Outside : uint8_t { kZeros, kBorder, kReflection };

// The two pixels along an axis that a sample mixes. One outside the image has the weight 0.
struct Neighbours {
  std::array<int64_t, 2> index{};
  std::array<float, 2> weight{};
};

struct GridSample {
  Interpolation interpolation = Interpolation::kBilinear;
  Outside outside = Outside::kZeros;
  bool align_corners = false;

  void Infer(InferContext& ctx) const {
    const Shape &x = ctx.InputShape(0), &grid = ctx.InputShape(1);
    DOPPIO_CHECK(x.rank() == 4 && x[2] > 0 && x[3] > 0 && grid.rank() == 4 && grid[0] == x[0] &&
                     grid[3] == 2,
                 "expected images [N, C, H, W] and a grid [N, h, w, 2], but got ", x, " and ",
                 grid);
    ctx.SetOutput(0, DType::kFloat, {x[0], x[1], grid[1], grid[2]});
  }

  Neighbours Locate(float coordinate, int64_t size) const {
    const auto last = static_cast<float>(size - 1);
    const float low = align_corners ? 0 : -0.5f, span = align_corners ? last : last + 1;
    float place = (coordinate + 1) * (span / 2) + low;
    if (outside == Outside::kReflection) {
      const float turn = span > 0 ? std::fmod(std::abs(place - low), 2 * span) : 0;
      place = std::min(turn, 2 * span - turn) + low;
    }
    if (outside != Outside::kZeros) place = place > 0 ? std::min(place, last) : 0;
    if (interpolation == Interpolation::kNearest) place = std::nearbyint(place);
    if (!(place > -1 && place < last + 1)) return {};
    const float below = std::floor(place), fraction = place - below;
    const int64_t first = std::min(static_cast<int64_t>(below), size - 1);
    return {{std::max<int64_t>(first, 0), std::min(first + 1, size - 1)},
            {first >= 0 ? 1 - fraction : 0, first + 1 < size ? fraction : 0}};
  }

  void Run(OpContext& ctx) const {
    constexpr int64_t kBlock = 256;  // Samples whose pixels are found once for all channels.
    if (ctx.OutputShape(0).size() == 0) return;
    const Shape& shape = ctx.InputShape(0);
    const int64_t samples = ctx.OutputShape(0).ProductFrom(2), blocks = DivideUp(samples, kBlock);
    ctx.ParallelFor(shape[0] * blocks, GrainForBytes(64 * kBlock * shape[1]), [&](Range part) {
      for (int64_t task = part.begin; task < part.end; ++task) {
        const int64_t image = task / blocks, first = task % blocks * kBlock;
        const int64_t count = std::min(kBlock, samples - first);
        const float* const grid = ctx.Input<float>(1).data() + 2 * (image * samples + first);
        int64_t pixels[kBlock][4];
        float weights[kBlock][4];
        for (int64_t i = 0; i < count; ++i) {
          const Neighbours across = Locate(grid[2 * i], shape[3]),
                           down = Locate(grid[2 * i + 1], shape[2]);
          for (int k = 0; k < 4; ++k) {
            pixels[i][k] = down.index[k / 2] * shape[3] + across.index[k % 2];
            weights[i][k] = down.weight[k / 2] * across.weight[k % 2];
          }
        }
        for (int64_t plane = image * shape[1]; plane < (image + 1) * shape[1]; ++plane) {
          const float* const x = ctx.Input<float>(0).data() + plane * shape[2] * shape[3];
          float* const y = ctx.Output<float>(0).data() + plane * samples + first;
          for (int64_t i = 0; i < count; ++i) {
            // A pixel that does not count may be infinite.
            const auto term = [&](int k) {
              return weights[i][k] != 0 ? x[pixels[i][k]] * weights[i][k] : 0;
            };
            y[i] = term(0) + term(1) + term(2) + term(3);
          }
        }
      }
    });
  }
};

DOPPIO_OPERATOR(GridSample)
    .Doc("Samples images at given points, as torch.nn.functional.grid_sample does.")
    .Traits(kNative)
    .ChoiceArg("mode", &GridSample::interpolation, {"bilinear", "nearest"}, "The interpolation.")
    .ChoiceArg("padding_mode", &GridSample::outside, {"zeros", "border", "reflection"},
               "What lies outside the image.")
    .Arg("align_corners", &GridSample::align_corners,
         "Whether -1 and 1 are the centres of the outer pixels, and not their outer edges.")
    .Input("X", types::kFloat, "NCHW images.")
    .Input("grid", types::kFloat, "[N, h, w, 2]: points (x, y), where the image spans -1 to 1.")
    .Output("Y", "[N, C, h, w].");

}  // namespace
}  // namespace doppio
