#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "doppio/detail/simd.h"
#include "doppio/net_file.h"
#include "doppio/predictor.h"
#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

template <class T>
auto Widen(T value) {
  if constexpr (std::is_same_v<T, Half>) {
    return ToFloat(value);
  } else {
    return +value;
  }
}

template <class T>
bool Near(T got, T want, Tolerance tolerance) {
  if (got == want) return true;
  const auto a = static_cast<double>(got);
  const auto b = static_cast<double>(want);
  if constexpr (std::is_integral_v<T>) {
    return tolerance.absolute > 0 && std::fabs(a - b) <= tolerance.absolute;
  } else {
    if (!std::isfinite(b)) return std::isnan(a) && std::isnan(b);
    return std::fabs(a - b) <= tolerance.absolute + tolerance.relative * std::fabs(b);
  }
}

}  // namespace

void ExpectNear(const Tensor& got, const Tensor& want, Tolerance tolerance) {
  if (got.dtype() != want.dtype() || got.shape() != want.shape() ||
      got.quantization() != want.quantization()) {
    ADD_FAILURE() << Text("got ", got.type(), ", expected ", want.type());
    return;
  }
  if (got.dtype() == DType::kString) {
    EXPECT_TRUE(std::ranges::equal(got.values<std::string>(), want.values<std::string>()))
        << "got " << Join(got.values<std::string>());
    return;
  }
  DispatchNumeric(got.dtype(), [&]<class T>(T) {
    const std::span<const T> a = got.values<T>();
    const std::span<const T> b = want.values<T>();
    size_t wrong = 0;
    size_t first = 0;
    for (size_t i = 0; i < a.size(); ++i) {
      if (!Near(Widen(a[i]), Widen(b[i]), tolerance) && wrong++ == 0) first = i;
    }
    if (wrong == 0) return;
    ADD_FAILURE() << Text(wrong, " values of ", got.type(), " differ; element ", first, " is ",
                          Widen(a[first]), ", expected ", Widen(b[first]));
  });
}

void ExpectThrows(const std::function<void()>& action, std::string_view text) {
  try {
    action();
    ADD_FAILURE() << "no error, expected one with: " << text;
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(text) == std::string_view::npos) {
      ADD_FAILURE() << "the error: " << error.what() << "\nlacks: " << text;
    }
  }
}

void ForEachSimdTarget(const std::function<void()>& action) {
  struct Restore {
    ~Restore() { UseSimdTarget(""); }
  } const restore;
  for (const std::string& target : SimdTargets()) {
    SCOPED_TRACE(target);
    UseSimdTarget(target);
    action();
  }
}

size_t ExpectRewriteKeepsResults(std::string_view prototxt, const TensorMap& weights,
                                 const TensorMap& inputs, Tolerance tolerance) {
  static const auto pool = std::make_shared<ThreadPool>(3);
  const Model model{ParseNet(prototxt), BlobMap(weights.begin(), weights.end())};
  size_t steps = 0;
  ForEachSimdTarget([&] {
    PredictorOptions options;
    options.workspace.pool = pool;
    options.workspace.seed = 1;
    const Predictor rewritten(model, options);
    options.rewrite = false;
    const Predictor plain(model, options);
    for (int run = 0; run < 2; ++run) {
      const TensorMap got = rewritten.Run(inputs);
      for (const auto& [name, want] : plain.Run(inputs)) {
        SCOPED_TRACE(name);
        ExpectNear(got.at(name), want, tolerance);
      }
    }
    steps = rewritten.net().step_count();
  });
  return steps;
}

}  // namespace doppio
