#include <algorithm>

#include "kernels/conv/kernels.h"
#include "operators/conv/algorithms.h"

namespace doppio {
namespace {

// The most tiles that share one pass over the weights. More would push their planes out of the L2
// cache. Tuned on ResNet-50.
constexpr int64_t kBlockTiles = 30;
// A cache line between planes keeps them from falling into the same cache sets.
constexpr int64_t kPlaneGap = 16;

// A convolution cut into tasks: one for each block of tiles and, within that, each panel. A task
// multiplies each plane of the transformed input with the same plane of the weights.
class WinogradConvolution {
 public:
  WinogradConvolution(const ConvProblem& problem, int tile, const float* x,
                      const PackedView& weights, const kernels::Destination& to)
      : h_(problem.geometry.height()),
        w_(problem.geometry.width()),
        tile_(tile),
        planes_((tile + 2) * (tile + 2)),
        channels_(problem.in_channels),
        tiles_down_(DivideUp(h_.output, tile)),
        tiles_across_(DivideUp(w_.output, tile)),
        tiles_(problem.batch * tiles_down_ * tiles_across_),
        x_(x),
        weights_(weights),
        to_(to) {}

  void Run(const WorkContext& ctx) const {
    int64_t blocks = DivideUp(tiles_, kBlockTiles);
    const int64_t panels = weights_.panels.count(), width = weights_.panels[0].width;
    if (panels % ctx.threads() != 0) blocks = RoundUp(blocks, ctx.threads());
    const int64_t block_tiles = DivideUp(tiles_, blocks);
    const int64_t grain = GrainForFlops(2 * block_tiles * weights_.depth * width);
    ctx.ParallelFor(DivideUp(tiles_, block_tiles) * panels, grain, [&](Range tasks) {
      const Scratch<float> zeros(channels_);
      std::ranges::fill(zeros.span(), 0.0f);
      const Scratch<float> inputs(planes_ * PlaneStride(block_tiles, channels_));
      const Scratch<float> products(planes_ * PlaneStride(block_tiles, width));
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        const int64_t first = task / panels * block_tiles, panel = task % panels;
        const Range block{first, std::min(first + block_tiles, tiles_)};
        if (task == tasks.begin || panel == 0) TransformInputs(block, zeros.data(), inputs.data());
        MultiplyPlanes(block.size(), inputs.data(), weights_.panels[panel], products.data());
        TransformOutputs(block, products.data(), weights_.panels[panel]);
      }
    });
  }

 private:
  // A tile's first output pixel.
  struct Corner {
    int64_t image, y, x;
  };
  Corner CornerOf(int64_t tile) const {
    const int64_t line = tile / tiles_across_;
    return {line / tiles_down_, line % tiles_down_ * tile_, tile % tiles_across_ * tile_};
  }

  static int64_t PlaneStride(int64_t tiles, int64_t channels) {
    return tiles * channels + kPlaneGap;
  }

  void TransformInputs(Range block, const float* zeros, float* to) const {
    std::array<const float*, 36> pixels{};
    for (int64_t i = 0; i < block.size(); ++i) {
      const Corner corner = CornerOf(block.begin + i);
      const int64_t top = h_.Start(corner.y), left = w_.Start(corner.x);
      const float** pixel = pixels.data();
      for (int64_t y = top; y < top + tile_ + 2; ++y) {
        for (int64_t x = left; x < left + tile_ + 2; ++x) {
          const bool inside = y >= 0 && y < h_.input && x >= 0 && x < w_.input;
          *pixel++ =
              inside ? x_ + ((corner.image * h_.input + y) * w_.input + x) * channels_ : zeros;
        }
      }
      kernels::TransformWinogradInput(tile_, pixels.data(), channels_, to + i * channels_,
                                      PlaneStride(block.size(), channels_));
    }
  }

  void MultiplyPlanes(int64_t tiles, const float* inputs, const Panel& panel, float* to) const {
    const int64_t size = channels_ * panel.width;
    const float* end = weights_.values + weights_.size();
    for (int64_t plane = 0; plane < planes_; ++plane) {
      const float* b = weights_.ValuesOf(0, panel) + plane * size;
      kernels::MultiplyPanel({
          .a = {inputs + plane * PlaneStride(tiles, channels_), tiles, channels_, channels_},
          .b = b,
          .width = panel.width,
          .columns = panel.width,
          .to = {to + plane * PlaneStride(tiles, panel.width), panel.width},
          .upcoming = {b + size, static_cast<size_t>(std::min<int64_t>(size, end - b - size))},
      });
    }
  }

  void TransformOutputs(Range block, const float* products, const Panel& panel) const {
    for (int64_t i = 0; i < block.size(); ++i) {
      const Corner corner = CornerOf(block.begin + i);
      const int64_t pixel = (corner.image * h_.output + corner.y) * w_.output + corner.x;
      kernels::TransformWinogradOutput(tile_, products + i * panel.width,
                                       PlaneStride(block.size(), panel.width),
                                       {.height = std::min<int64_t>(tile_, h_.output - corner.y),
                                        .width = std::min<int64_t>(tile_, w_.output - corner.x),
                                        .map_width = w_.output,
                                        .channels = panel.columns,
                                        .bias = weights_.BiasOf(0, panel),
                                        .to = to_.At(pixel, panel.first)});
    }
  }

  const WindowAxis h_, w_;
  const int tile_, planes_;
  const int64_t channels_, tiles_down_, tiles_across_, tiles_;
  const float* const x_;
  const PackedView& weights_;
  const kernels::Destination& to_;
};

}  // namespace

void ConvolveByWinograd(const WorkContext& ctx, const ConvProblem& problem, int tile,
                        const float* x, const PackedView& weights, const kernels::Destination& to) {
  WinogradConvolution(problem, tile, x, weights, to).Run(ctx);
}

}  // namespace doppio
