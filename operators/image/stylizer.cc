#include <algorithm>

#include "doppio/operator.h"
#include "kernels/fill/kernels.h"
#include "kernels/image/kernels.h"

namespace doppio {
namespace {

constexpr int kColors = 3, kPixelBytes = 4;
constexpr int64_t kLongestNoise = 1 << 24;

void CheckMean(const InferContext& ctx) {
  DOPPIO_CHECK(ctx.InputShape(1).size() == kColors, "mean must hold 3 values but is ",
               ctx.InputType(1));
}

// Calls `body(image, pixels)` on runs of at most `run` pixels that start at multiples of it.
template <class F>
void ForEachRun(const OpContext& ctx, int64_t images, int64_t pixels, int64_t run, const F& body) {
  const int64_t runs = DivideUp(pixels, run);
  ctx.ParallelFor(images * runs, GrainForBytes(16 * run), [&](Range part) {
    for (int64_t i = part.begin; i < part.end; ++i) {
      const int64_t first = i % runs * run;
      body(i / runs, Range{first, std::min(first + run, pixels)});
    }
  });
}

struct Preprocess {
  int64_t noise_size = 491;
  float noise_std = 10;
  int noise_input = 0;

  void Configure(Setup& setup) { noise_input = setup.Read("__CAFFE2_STYLIZER_NOISE__", true); }

  void Validate() const {
    DOPPIO_CHECK(noise_size > 0 && noise_size <= kLongestNoise, "noise_size must be between 1 and ",
                 kLongestNoise, " but is ", noise_size);
  }

  void Infer(InferContext& ctx) const {
    const Shape& x = ctx.InputShape(0);
    DOPPIO_CHECK(x.rank() == 4 && x[3] == kPixelBytes, "expected the shape [N, H, W, 4] but got ",
                 x);
    CheckMean(ctx);
    ctx.SetOutput(0, DType::kFloat, {x[0], kColors, x[1], x[2]});
  }

  // Drawn once for each workspace, so that the frames of a video do not flicker.
  std::span<const float> Noise(const OpContext& ctx) const {
    const Blob& given = ctx.InputBlob(noise_input);
    if (!given.empty()) {
      DOPPIO_CHECK(given.tensor().dtype() == DType::kFloat && given.tensor().size() >= noise_size,
                   "the noise must be at least ", noise_size, " floats but is ", given.Describe());
      return given.tensor().values<float>();
    }
    Buffer<float>& drawn = ctx.State<Buffer<float>>();
    if (drawn.span().empty()) {
      kernels::RandomGaussian(ctx.RandomKey(), 0, noise_std, drawn.Resize(noise_size));
    }
    return drawn.span();
  }

  void Run(OpContext& ctx) const {
    const std::span<const float> noise = Noise(ctx), mean = ctx.Input<float>(1);
    const int64_t pixels = ctx.InputShape(0).Product(1, 3), period = std::min(noise_size, pixels);
    const Scratch<float> planar_noise(kColors * period);
    for (int64_t pixel = 0, next = 0; pixel < period; ++pixel) {
      for (int color = 0; color < kColors; ++color) {
        planar_noise.data()[color * period + pixel] = noise[next];
        if (++next == noise_size) next = 0;
      }
    }
    ForEachRun(ctx, ctx.InputShape(0)[0], pixels, noise_size, [&](int64_t image, Range run) {
      const uint8_t* x = ctx.Input<uint8_t>(0).data() + (image * pixels + run.begin) * kPixelBytes;
      for (int color = 0; color < kColors; ++color) {
        kernels::UnpackColor(
            x, color, mean[color], planar_noise.data() + color * period,
            run.Of(ctx.Output<float>(0).subspan((image * kColors + color) * pixels)));
      }
    });
  }
};

struct Deprocess {
  void Infer(InferContext& ctx) const {
    const Shape& x = ctx.InputShape(0);
    DOPPIO_CHECK(x.rank() == 4 && x[1] == kColors, "expected the shape [N, 3, H, W] but got ", x);
    CheckMean(ctx);
    ctx.SetOutput(0, DType::kUint8, {x[0], x[2], x[3], kPixelBytes});
  }

  void Run(OpContext& ctx) const {
    const int64_t pixels = ctx.InputShape(0).ProductFrom(2);
    ForEachRun(ctx, ctx.InputShape(0)[0], pixels, 4096, [&](int64_t image, Range run) {
      kernels::PackColors(
          ctx.Input<float>(0).data() + image * kColors * pixels + run.begin, pixels,
          ctx.Input<float>(1).data(),
          run.Of(ctx.Output<uint8_t>(0).subspan(image * pixels * kPixelBytes), kPixelBytes));
    });
  }
};

DOPPIO_OPERATOR_AS(PackedInt8BGRANHWCToNCHWCStylizerPreprocess, Preprocess{})
    .Doc(
        "Splits BGRA pixels into three float planes, subtracts their means and adds a repeating "
        "pattern of noise. The pattern is the blob `__CAFFE2_STYLIZER_NOISE__` if that exists, and "
        "is otherwise drawn once for each workspace.")
    .Arg("noise_size", &Preprocess::noise_size, "The pattern's length, in color values.")
    .Arg("noise_std", &Preprocess::noise_std, "The standard deviation of drawn noise.")
    .Input("X", types::kUint8, "Images of shape [N, H, W, 4].")
    .Input("mean", types::kFloat, "The means of blue, green and red.")
    .Output("Y", "Planes of shape [N, 3, H, W].")
    .Traits(kRandom);

DOPPIO_OPERATOR_AS(BRGNCHWCToPackedInt8BGRAStylizerDeprocess, Deprocess{})
    .Doc(
        "Adds means to three float planes and joins them into opaque BGRA pixels. Values are "
        "limited to [0, 255] and rounded down, and NaN gives 0.")
    .Input("X", types::kFloat, "Planes of shape [N, 3, H, W].")
    .Input("mean", types::kFloat, "The means of blue, green and red.")
    .Output("Y", "Images of shape [N, H, W, 4].");

}  // namespace
}  // namespace doppio
