#include <algorithm>

#include "kernels/conv/kernels.h"
#include "kernels/gemm/product.h"
#include "operators/conv/problem.h"

// A product gives each input pixel's contribution to each tap, and each output pixel then sums the
// contributions that fall on it.

namespace doppio {
namespace {

struct PackedTransposedFilter {
  PackedMatrix weights;  // A group's columns run through the output channels of each tap.
  Buffer<float> bias;
};

// The input positions whose windows cover an output position.
Range Sources(const WindowAxis& axis, int64_t output) {
  const int64_t at = output + axis.pad_begin;
  return {DivideUp(std::max<int64_t>(at - axis.kernel + 1, 0), axis.stride),
          std::min(at / axis.stride + 1, axis.input)};
}

// How many outputs, a stride apart from this one on, take the same taps from successive inputs.
int64_t AlikeOutputs(const WindowAxis& axis, int64_t output) {
  const int64_t at = output + axis.pad_begin;
  if (at + axis.stride < axis.kernel) return 1;
  return std::clamp<int64_t>(axis.input - at / axis.stride, 1,
                             DivideUp(axis.output - output, axis.stride));
}

// Sums one line of an image's output.
void GatherLine(const ConvProblem& problem, int64_t groups, const float* contributions,
                const float* bias, int64_t line, const kernels::Destination& to) {
  const auto& [d, h, w] = problem.geometry.axes;
  const int64_t taps = problem.geometry.kernel_size(), channels = problem.out_channels / groups;
  const int64_t z = line / h.output, y = line % h.output;
  const Range planes = Sources(d, z), lines = Sources(h, y);
  const Scratch<int64_t> offsets(taps);
  const auto gather = [&](int64_t x, int64_t pixels) {
    const Range columns = Sources(w, x);
    size_t count = 0;
    for (int64_t i = planes.begin; i < planes.end; ++i) {
      for (int64_t j = lines.begin; j < lines.end; ++j) {
        const int64_t tap_line = (z - d.Start(i)) * h.kernel + y - h.Start(j);
        for (int64_t k = columns.begin; k < columns.end; ++k) {
          const int64_t pixel = (i * h.input + j) * w.input + k;
          const int64_t tap = tap_line * w.kernel + x - w.Start(k);
          offsets.data()[count++] = (pixel * groups * taps + tap) * channels;
        }
      }
    }
    for (int64_t group = 0; group < groups; ++group) {
      kernels::Destination run = to.At(line * w.output + x, group * channels);
      run.stride *= w.stride;
      kernels::SumRows(contributions + group * taps * channels, groups * taps * channels,
                       offsets.span().first(count),
                       bias != nullptr ? bias + group * channels : nullptr, pixels, channels, run);
    }
  };
  for (int64_t phase = 0; phase < std::min(w.stride, w.output); ++phase) {
    for (int64_t x = phase; x < w.output;) {
      const int64_t pixels = AlikeOutputs(w, x);
      gather(x, pixels);
      x += pixels * w.stride;
    }
  }
}

}  // namespace

void ConvTranspose::Pack(PackContext& ctx) const {
  const Filter filter(ctx, *this, /*transposed=*/true);
  const int64_t depth = filter.in_channels, taps = filter.taps, channels = filter.out_channels;
  const int64_t columns = taps * channels;
  auto& packed = ctx.Packed<PackedTransposedFilter>();
  packed.weights.Resize(depth, Panels(columns), filter.groups);
  const Scratch<float> by_tap(weights_order == Order::kNchw ? depth * columns : 0);
  for (int64_t group = 0; group < filter.groups; ++group) {
    const float* w = ctx.Input<float>(kWeights).data() + group * depth * columns;
    if (weights_order == Order::kNchw) {
      for (int64_t k = 0; k < depth; ++k) {
        kernels::Transpose(w + k * columns, taps, channels, channels, taps,
                           by_tap.data() + k * columns, channels);
      }
      w = by_tap.data();
    }
    PackGroup(ctx, {w, depth, columns}, packed.weights.view(), group);
  }
  if (ctx.input_count() > kBias) {
    std::ranges::copy(ctx.Input<float>(kBias), packed.bias.Resize(ctx.Input(kBias).size()).begin());
  }
}

void ConvTranspose::Infer(InferContext& ctx) const {
  const Filter filter(ctx, *this, /*transposed=*/true);
  const Shape& x = ctx.InputShape(kX);
  ConvProblem& problem = ctx.State<ConvProblem>() = filter.ProblemFor(x, *this);
  problem.geometry = window.Transposed(SpatialDims(x, window.order), filter.kernel);
  ctx.SetOutput(0, DType::kFloat,
                problem.geometry.OutputShape(problem.batch, problem.out_channels, window.order));
  ctx.SetFlops(ProductFlops(x.size(), filter.taps * filter.out_channels));
}

void ConvTranspose::Run(OpContext& ctx) const {
  const ConvProblem& problem = ctx.State<ConvProblem>();
  if (problem.batch == 0) return;
  const auto& packed = ctx.Packed<PackedTransposedFilter>();
  const PackedView& weights = packed.weights.view();
  const WindowGeometry& geometry = problem.geometry;
  const int64_t pixels = geometry.input_size(), width = geometry.width().output;
  const int64_t per_pixel = geometry.kernel_size() * problem.out_channels;
  const ChannelsLastInput x(ctx, kX, window.order);
  const ChannelsLastOutput y(ctx, window.order);
  const Scratch<float> contributions(CheckedMultiply(pixels, per_pixel));
  for (int64_t image = 0; image < problem.batch; ++image) {
    Multiply(ctx,
             {x.data() + image * pixels * problem.in_channels, pixels, problem.in_channels,
              weights.depth},
             weights, {contributions.data(), per_pixel}, weights.depth);
    const kernels::Destination to = y.destination(bounds).At(image * geometry.output_size(), 0);
    const int64_t grain = GrainForBytes(16 * width * problem.out_channels);
    ctx.ParallelFor(geometry.output_size() / width, grain, [&](Range lines) {
      for (int64_t line = lines.begin; line < lines.end; ++line) {
        GatherLine(problem, weights.groups, contributions.data(), packed.bias.data(), line, to);
      }
    });
  }
  y.Commit();
}

namespace {

DOPPIO_OPERATOR(ConvTranspose)
    .Doc(
        "The transpose of Conv: each input pixel adds its multiple of the filters to a window of "
        "the output. The padding is cut off the result.")
    .With(&ConvTranspose::window, Window::DeclareTransposedConvolution)
    .With(Convolution::DeclareTraits<ConvTranspose>)
    .With(ConvolutionPorts<ConvTranspose>(
        "The weights, [C, M / group, kernel...] or [C, kernel..., M / group]."));

}  // namespace
}  // namespace doppio
