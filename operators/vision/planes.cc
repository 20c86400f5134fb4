// Operators that rearrange or accumulate the planes of NCHW images.

#include <algorithm>
#include <cstring>
#include <optional>

#include "doppio/operator.h"
#include "kernels/common/window.h"

namespace doppio {
namespace {

const Shape& PlanarImages(const InferContext& ctx) {
  DOPPIO_CHECK(ctx.InputShape(0).rank() == 4, "expected NCHW images but got ", ctx.InputShape(0));
  return ctx.InputShape(0);
}

// SpaceToBatch, and with `joins` BatchToSpace.
struct Interlacing {
  bool joins = false;
  int64_t block = 2, pad = 0;
  std::optional<int64_t> pad_top{};
  Order order = Order::kNchw;

  void Validate() const {
    DOPPIO_CHECK(order == Order::kNchw, "order must be NCHW");
    DOPPIO_CHECK(block > 0 && block <= INT32_MAX, "block_size must be positive but is ", block);
    for (const int64_t size : {pad, pad_top.value_or(0)}) {
      DOPPIO_CHECK(size >= 0 && size <= INT32_MAX, "a pad must be from 0 to 2^31 - 1, not ", size);
    }
  }
  void Infer(InferContext& ctx) const {
    const Shape& x = PlanarImages(ctx);
    const int64_t rows = pad + pad_top.value_or(pad), columns = 2 * pad, phases = block * block;
    if (joins) {
      DOPPIO_CHECK(x[0] % phases == 0, "the batch of ", x, " must be a multiple of ", phases);
      return ctx.SetOutput(0, DType::kFloat,
                           {x[0] / phases, x[1], CheckedMultiply(x[2], block) - rows,
                            CheckedMultiply(x[3], block) - columns});
    }
    const int64_t height = CheckedAdd(x[2], rows), width = CheckedAdd(x[3], columns);
    DOPPIO_CHECK(height % block == 0 && width % block == 0, "the padded size, ", height, " by ",
                 width, ", must be a multiple of block_size ", block);
    ctx.SetOutput(0, DType::kFloat,
                  {CheckedMultiply(x[0], phases), x[1], height / block, width / block});
  }
  void Run(OpContext& ctx) const {
    const std::span<float> y = ctx.Output<float>(0);
    if (y.empty()) return;
    const float* const x = ctx.Input<float>(0).data();
    const Shape& whole = joins ? ctx.OutputShape(0) : ctx.InputShape(0);
    const Shape& parts = joins ? ctx.InputShape(0) : ctx.OutputShape(0);
    const int64_t planes = whole[0] * whole[1], part_size = parts[2] * parts[3],
                  top = pad_top.value_or(pad);
    ctx.ParallelFor(planes, GrainForBytes(16 * part_size * block * block), [&](Range some) {
      for (int64_t plane = some.begin; plane < some.end; ++plane) {
        for (int64_t phase = 0; phase < block * block; ++phase) {
          const int64_t down = phase / block - top, across = phase % block - pad;
          const int64_t first = DivideUp(std::max<int64_t>(-across, 0), block), step = block;
          const int64_t end = DivideUp(std::max<int64_t>(whole[3] - across, 0), block);
          const int64_t part = (phase * planes + plane) * part_size;
          if (!joins && pad + top > 0) std::memset(&y[part], 0, part_size * sizeof(float));
          for (int64_t row = 0, h = down; row < parts[2] && h < whole[2]; ++row, h += block) {
            if (h < 0) continue;
            const int64_t dense = part + row * parts[3],
                          spread = (plane * whole[2] + h) * whole[3] + across;
            if (joins) {
              for (int64_t i = first; i < end; ++i) y[spread + i * step] = x[dense + i];
            } else {
              for (int64_t i = first; i < end; ++i) y[dense + i] = x[spread + i * step];
            }
          }
        }
      }
    });
  }
};

void DeclareInterlacing(const Declaration<Interlacing>& op) {
  op.Arg("block_size", &Interlacing::block, "The distance b between pixels of one image.")
      .Arg("pad", &Interlacing::pad, "The zeros on each side of the large images.")
      .Arg("pad_t", &Interlacing::pad_top, "Those on their top side, if that differs.")
      .With(DeclareOrder<Interlacing>)
      .IgnoredArg("pad_l")
      .IgnoredArg("pad_b")
      .IgnoredArg("pad_r")
      .Input("X", types::kFloat, "NCHW images.")
      .Output("Y", "NCHW images.");
}

DOPPIO_OPERATOR_AS(SpaceToBatch, Interlacing{})
    .Doc("Pads N images and splits them: output image (i * b + j) * N + n has the pixels of image")
    .Doc("n at rows i mod b and columns j mod b.")
    .With(DeclareInterlacing);
DOPPIO_OPERATOR_AS(BatchToSpace, Interlacing{true})
    .Doc("Undoes SpaceToBatch, and crops the padding.")
    .With(DeclareInterlacing);

struct IntegralImage {
  void Infer(InferContext& ctx) const {
    const Shape& x = PlanarImages(ctx);
    ctx.SetOutput(0, DType::kFloat, {x[0], x[1], CheckedAdd(x[2], 1), CheckedAdd(x[3], 1)});
  }
  void Run(OpContext& ctx) const {
    const Shape& shape = ctx.InputShape(0);
    const int64_t height = shape[2], width = shape[3];
    const int64_t size = ctx.OutputShape(0).ProductFrom(2);
    ctx.ParallelFor(shape[0] * shape[1], GrainForBytes(32 * size), [&](Range planes) {
      const float* x = planes.Of(ctx.Input<float>(0), height * width).data();
      float* y = planes.Of(ctx.Output<float>(0), size).data();
      for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
        y = std::fill_n(y, width + 1, 0.0f);
        for (int64_t row = 0; row < height; ++row, x += width, y += width + 1) {
          const float* const above = y - width;
          float sum = y[0] = 0;
          for (int64_t i = 0; i < width; ++i) y[i + 1] = (sum += x[i]) + above[i];
        }
      }
    });
  }
};

DOPPIO_OPERATOR(IntegralImage)
    .Doc("The running sums over height and width, after a new first row and column of zeros.")
    .Input("X", types::kFloat, "NCHW images.")
    .Output("Y", "[N, C, H + 1, W + 1].");

}  // namespace
}  // namespace doppio
