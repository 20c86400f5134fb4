#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/testing/verdict.h"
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

std::string WhyNotNear(const Tensor& got, const Tensor& want, Tolerance tolerance) {
  if (got.dtype() != want.dtype() || got.shape() != want.shape() ||
      got.quantization() != want.quantization()) {
    return Text("got ", got.type(), ", expected ", want.type());
  }
  if (got.dtype() == DType::kString) {
    const auto a = got.values<std::string>(), b = want.values<std::string>();
    return std::ranges::equal(a, b) ? "" : Text("got ", Join(a), "; expected ", Join(b));
  }
  std::string failure;
  DispatchNumeric(got.dtype(), [&]<class T>(T) {
    const std::span<const T> a = got.values<T>();
    const std::span<const T> b = want.values<T>();
    size_t wrong = 0;
    size_t first = 0;
    for (size_t i = 0; i < a.size(); ++i) {
      if (!Near(Widen(a[i]), Widen(b[i]), tolerance) && wrong++ == 0) first = i;
    }
    if (wrong == 0) return;
    failure = Text(wrong, " values of ", got.type(), " differ; element ", first, " is ",
                   Widen(a[first]), ", expected ", Widen(b[first]));
  });
  return failure;
}

std::string WhyNotThrown(const std::function<void()>& action, std::string_view text) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(text) != std::string_view::npos) return "";
    return Text("the error: ", error.what(), "\nlacks: ", text);
  }
  return Text("no error, expected one with: ", text);
}

void Verdict::Add(const std::string& failure, const std::string& context) {
  if (failure.empty() || std::exchange(failed_, true)) return;
  ADD_FAILURE_AT(where_.file_name(), static_cast<int>(where_.line())) << context << failure;
}

void ExpectNear(const Tensor& got, const Tensor& want, Tolerance tolerance,
                std::source_location where) {
  Verdict(where).Add(WhyNotNear(got, want, tolerance));
}

void ExpectThrows(const std::function<void()>& action, std::string_view text,
                  std::source_location where) {
  Verdict(where).Add(WhyNotThrown(action, text));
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
                                 const TensorMap& inputs, Tolerance tolerance,
                                 std::source_location where) {
  static const auto pool = std::make_shared<ThreadPool>(3);
  const Model model{ParseNet(prototxt), BlobMap(weights.begin(), weights.end())};
  size_t steps = 0;
  Verdict verdict(where);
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
        verdict.Add(WhyNotNear(got.at(name), want, tolerance), name + ": ");
      }
    }
    steps = rewritten.net().step_count();
  });
  return steps;
}

}  // namespace doppio
