#include <cmath>
#include <optional>

#include "doppio/operator.h"
#include "doppio/traits.h"
#include "kernels/common/grains.h"
#include "kernels/common/stores.h"
#include "kernels/image/kernels.h"
#include "kernels/pool/pool_kernels.h"
#include "operators/common/feature_map_traits.h"
#include "operators/common/int8_traits.h"

namespace doppio {
namespace {

using kernels::Pooling;

struct Pool {
  Pooling pooling = Pooling::kMax;
  Window window{};
  bool count_include_pad = false;

  void Validate() const { window.Validate(); }

  void Infer(InferContext& ctx) const {
    const Shape& x = ctx.InputShape(0);
    WindowGeometry& geometry = ctx.State<WindowGeometry>();
    geometry = window.Forward(SpatialDims(x, window.order));
    for (const WindowAxis& axis : geometry.axes) {
      DOPPIO_CHECK(axis.dilation == 1, "pooling needs a dilation of 1 but got ", axis.dilation);
    }
    ctx.SetOutput(0, DType::kFloat,
                  geometry.OutputShape(x[0], Channels(x, window.order), window.order));
  }

  void Run(OpContext& ctx) const { PoolInto(ctx, ctx.Input<float>(0)); }

  // `x` has the input's shape.
  void PoolInto(const OpContext& ctx, std::span<const float> x) const {
    const std::span<float> y = ctx.Output<float>(0);
    if (y.empty()) return;
    const kernels::PoolTask task{
        count_include_pad ? Pooling::kMeanWithPadding : pooling, ctx.State<WindowGeometry>(),
        window.order == Order::kNhwc ? ctx.InputShape(0).back() : 1, x.data(), y.data()};
    const int64_t planes = std::ssize(y) / task.geometry.output_size();
    if (kernels::SuitsPoolPlanes(task, planes)) {
      constexpr int64_t kTogether = kernels::kPlanesTogether;
      const int64_t plane_bytes = 4 * (task.geometry.input_size() + task.geometry.output_size());
      return ctx.ParallelFor(planes, RoundUp(GrainForBytes(2 * plane_bytes), kTogether),
                             [&](Range part) { kernels::PoolPlanes(task, part); });
    }
    const WindowAxis& width = task.geometry.width();
    const int64_t rows = std::ssize(y) / (width.output * task.channels);
    const int64_t row_bytes = static_cast<int64_t>(x.size_bytes() + y.size_bytes()) / rows;
    ctx.ParallelFor(rows, GrainForBytes(row_bytes),
                    [&](Range part) { kernels::PoolRows(task, part); });
  }
};

struct LpPool : Pool {
  float p = 2;

  void Validate() const {
    Pool::Validate();
    DOPPIO_CHECK(std::isnormal(p), "p must be finite and not 0 but is ", p);
  }

  void Run(OpContext& ctx) const {
    const auto raise = [&](const float* from, float exponent, std::span<float> to) {
      ctx.ParallelFor(std::ssize(to), Aligned(GrainForBytes(16)), [&](Range part) {
        kernels::PowerOfMagnitudes(from + part.begin, exponent, part.Of(to));
      });
    };
    const Scratch<float> powers(ctx.Input(0).size());
    raise(ctx.Input<float>(0).data(), p, powers.span());
    PoolInto(ctx, powers.span());
    raise(ctx.Output<float>(0).data(), 1 / p, ctx.Output<float>(0));
  }
};

template <class Op>
void DeclarePool(const Declaration<Op>& op) {
  op.With(&Pool::window, Window::DeclarePool)
      .States([](Pool& pool) { return traits::InOrder(pool.window.order); })
      .Input("X", types::kFloat, "A batch of maps with one to three spatial dimensions.")
      .Output("Y", "One value for each channel and window.");
}

DOPPIO_OPERATOR_AS(MaxPool, Pool{Pooling::kMax})
    .Doc("Takes the greatest value in each window, or NaN if it holds one. Padding does not count.")
    .AlsoNamed("MaxPool1D")
    .AlsoNamed("MaxPool2D")
    .AlsoNamed("MaxPool3D")
    .States([](const Pool& pool) { return traits::TakesMaxima{pool.window}; })
    .States([](const Pool&) { return traits::Int8Form{"Int8MaxPool"}; })
    .With(DeclarePool<Pool>);

DOPPIO_OPERATOR_AS(AveragePool, Pool{Pooling::kMean})
    .Doc("Takes the mean of each window.")
    .AlsoNamed("AveragePool1D")
    .AlsoNamed("AveragePool2D")
    .AlsoNamed("AveragePool3D")
    .States([](const Pool& pool) {
      return pool.count_include_pad ? std::nullopt
                                    : std::optional(traits::TakesMeans{pool.window.order});
    })
    .States([](const Pool& pool) {  // Only DNNLOWP leaves the padding out of the mean.
      return traits::Int8Form{.type = "Int8AveragePool",
                              .computes = true,
                              .engine = pool.count_include_pad ? "" : "DNNLOWP"};
    })
    .With(DeclarePool<Pool>)
    .Arg("count_include_pad", &Pool::count_include_pad, "Counts the padding as zeros.");

DOPPIO_OPERATOR_AS(LpPool, LpPool{{Pooling::kSum}})
    .Doc("Sums |x|^p over each window, and takes the p-th root.")
    .With(DeclarePool<LpPool>)
    .Arg("p", &LpPool::p, "The exponent.")
    .Traits(kFlushesSubnormals);

}  // namespace
}  // namespace doppio
