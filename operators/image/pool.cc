#include "doppio/operator.h"
#include "operators/image/pool_kernels.h"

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

  void Run(OpContext& ctx) const {
    const std::span<const float> x = ctx.Input<float>(0);
    const std::span<float> y = ctx.Output<float>(0);
    if (y.empty()) return;
    const kernels::PoolTask task{
        count_include_pad ? Pooling::kMeanWithPadding : pooling, ctx.State<WindowGeometry>(),
        window.order == Order::kNhwc ? ctx.InputShape(0).back() : 1, x.data(), y.data()};
    const WindowAxis& width = task.geometry.width();
    const int64_t rows = std::ssize(y) / (width.output * task.channels);
    const int64_t row_bytes = static_cast<int64_t>(x.size_bytes() + y.size_bytes()) / rows;
    ctx.ParallelFor(rows, GrainForBytes(row_bytes), [&](Range part) {
      const Scratch<float> line(task.channels == 1 ? width.input : 0);
      kernels::PoolRows(task, part, line.data());
    });
  }
};

void DeclarePool(const Declaration<Pool>& op) {
  op.With(&Pool::window, Window::DeclarePool)
      .Input("X", types::kFloat, "A batch of maps with one to three spatial dimensions.")
      .Output("Y", "One value for each channel and window.");
}

DOPPIO_OPERATOR_AS(MaxPool, Pool{Pooling::kMax})
    .Doc("Takes the greatest value in each window, or NaN if it holds one. Padding does not count.")
    .AlsoNamed("MaxPool1D")
    .AlsoNamed("MaxPool2D")
    .AlsoNamed("MaxPool3D")
    .With(DeclarePool);

DOPPIO_OPERATOR_AS(AveragePool, Pool{Pooling::kMean})
    .Doc("Takes the mean of each window.")
    .AlsoNamed("AveragePool1D")
    .AlsoNamed("AveragePool2D")
    .AlsoNamed("AveragePool3D")
    .With(DeclarePool)
    .Arg("count_include_pad", &Pool::count_include_pad, "Counts the padding as zeros.");

}  // namespace
}  // namespace doppio
