// Times FC and ResNet-50's convolutions on one thread, beside oneDNN with the layouts and the
// algorithm that are fastest for it. Weights are packed beforehand and caches are warm for both.
//
//   cmake --preset release -DDOPPIO_BENCHMARK_ONEDNN=ON
//   cmake --build build/release --target gemm_vs_onednn
//   OMP_NUM_THREADS=1 build/release/bin/gemm_vs_onednn
//
// For another SIMD target, pass its name and hold oneDNN to it too:
//
//   OMP_NUM_THREADS=1 ONEDNN_MAX_CPU_ISA=AVX2 build/release/bin/gemm_vs_onednn AVX2

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <limits>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "doppio/detail/simd.h"
#include "doppio/doppio.h"

namespace doppio {
namespace {

using Dims = dnnl::memory::dims;
constexpr double kUnsupported = std::numeric_limits<double>::infinity();

double MedianMicroseconds(const std::function<void()>& run) {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::milliseconds(60);
  std::vector<double> times;
  for (auto start = Clock::now(); start < end || times.size() < 9; start = Clock::now()) {
    run();
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

// Dense arithmetic takes the same time on any normal values.
Tensor Filled(const Shape& shape) {
  Tensor tensor(DType::kFloat, shape);
  std::ranges::fill(tensor.mutable_values<float>(), 0.5f);
  return tensor;
}

double TimeDoppio(const char* type, std::vector<Argument> args, const Shape& x, const Shape& w) {
  const OpSpec op{type, {"x", "w", "b"}, {"y"}, std::move(args)};
  PredictorOptions options;
  options.workspace.pool = std::make_shared<ThreadPool>(1);
  const Predictor predictor({{.ops = {op}}, {{"w", Filled(w)}, {"b", Filled({w[0]})}}}, options);
  Workspace workspace = predictor.NewWorkspace();
  workspace.Feed("x", Filled(x));
  return MedianMicroseconds([&] { predictor.Run(workspace); });
}

dnnl::memory::desc AnyLayout(const Dims& dims) {
  return {dims, dnnl::memory::data_type::f32, dnnl::memory::format_tag::any};
}

template <class Primitive>
double TimeOneDnn(const typename Primitive::desc& operation) {
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const typename Primitive::primitive_desc plan(operation, engine, /*allow_empty=*/true);
  if (!plan) return kUnsupported;
  std::unordered_map<int, dnnl::memory> args;
  for (const int arg : {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST}) {
    const dnnl::memory::desc layout = plan.query_md(dnnl::query::exec_arg_md, arg);
    args[arg] = dnnl::memory(layout, engine);
    std::fill_n(static_cast<float*>(args[arg].get_data_handle()), layout.get_size() / 4, 0.5f);
  }
  const Primitive primitive(plan);
  dnnl::stream stream(engine);
  return MedianMicroseconds([&] {
    primitive.execute(stream, args);
    stream.wait();
  });
}

void Report(const std::string& name, int64_t multiply_adds, double ours, double theirs) {
  std::printf("%-34s %10.2f %10.2f %8.2f %8.0f\n", name.c_str(), ours, theirs, theirs / ours,
              2e-3 * static_cast<double>(multiply_adds) / ours);
}

void CompareFC(int64_t m, int64_t k, int64_t n) {
  using FC = dnnl::inner_product_forward;
  Report(Text("FC ", m, " x ", k, " -> ", n), m * k * n, TimeDoppio("FC", {}, {m, k}, {n, k}),
         TimeOneDnn<FC>({dnnl::prop_kind::forward_inference, AnyLayout({m, k}), AnyLayout({n, k}),
                         AnyLayout({n}), AnyLayout({m, n})}));
}

struct Layer {
  int64_t side, inputs, outputs, kernel, stride = 1, group = 1;
};

void CompareConv(const Layer& layer) {
  const auto [side, inputs, outputs, kernel, stride, group] = layer;
  const int64_t pad = kernel / 2, out = (side - 1) / stride + 1;
  const Dims weights = group == 1 ? Dims{outputs, inputs, kernel, kernel}
                                  : Dims{group, outputs / group, inputs / group, kernel, kernel};
  double theirs = kUnsupported;
  for (const auto algorithm :
       {dnnl::algorithm::convolution_direct, dnnl::algorithm::convolution_winograd}) {
    theirs = std::min(theirs, TimeOneDnn<dnnl::convolution_forward>(
                                  {dnnl::prop_kind::forward_inference, algorithm,
                                   AnyLayout({1, inputs, side, side}), AnyLayout(weights),
                                   AnyLayout({outputs}), AnyLayout({1, outputs, out, out}),
                                   Dims(2, stride), Dims(2, pad), Dims(2, pad)}));
  }
  const Shape w{outputs, kernel, kernel, inputs / group};
  const double ours = TimeDoppio("Conv",
                                 {Argument::String("order", "NHWC"), Argument::Int("pad", pad),
                                  Argument::Int("stride", stride), Argument::Int("group", group)},
                                 {1, side, side, inputs}, w);
  Report(Text(group == 1 ? "Conv " : "Depthwise ", kernel, "x", kernel, "/", stride, " ", side,
              "^2 ", inputs, " -> ", outputs),
         out * out * w.size(), ours, theirs);
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  using doppio::CompareFC;
  if (argc > 1) doppio::UseSimdTarget(argv[1]);
  std::printf("%-34s %10s %10s %8s %8s\n", "", "Doppio us", "oneDNN us", "speed-up", "GFLOP/s");
  CompareFC(8, 32, 32);
  CompareFC(8, 198, 198);
  CompareFC(256, 13, 256);
  CompareFC(256, 128, 1);
  for (const int64_t batch : {1, 16, 256}) CompareFC(batch, 512, 512);
  CompareFC(326, 528, 607);
  CompareFC(1, 2048, 1000);
  CompareFC(1024, 1024, 1024);
  constexpr doppio::Layer kLayers[] = {
      {224, 3, 64, 7, 2},        {56, 64, 256, 1},        {56, 256, 64, 1},
      {28, 128, 512, 1},         {28, 512, 128, 1},       {14, 256, 1024, 1},
      {14, 1024, 256, 1},        {7, 512, 2048, 1},       {7, 2048, 512, 1},
      {56, 256, 512, 1, 2},      {56, 128, 128, 3, 2},    {14, 512, 512, 3, 2},
      {56, 64, 64, 3},           {28, 128, 128, 3},       {14, 256, 256, 3},
      {7, 512, 512, 3},          {112, 96, 96, 3, 2, 96}, {56, 144, 144, 3, 1, 144},
      {14, 384, 384, 3, 1, 384}, {7, 960, 960, 3, 1, 960}};
  for (const doppio::Layer& layer : kLayers) doppio::CompareConv(layer);
}
