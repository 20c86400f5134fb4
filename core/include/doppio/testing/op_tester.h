#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <source_location>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "doppio/detail/blob_map.h"
#include "doppio/detail/random_tensor.h"
#include "doppio/net_spec.h"

// The kit for operators' unit tests. It reports through GoogleTest; link `doppio::testing`.
// A failure is reported at `where`, which is the caller's line.

namespace doppio {

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// 0, 1, and sizes around each vector width and beyond a parallel loop's grain.
inline constexpr int64_t kAwkwardSizes[] = {0,  1,  2,  3,  4,  5,  7,   8,   9,   15,   16,   17,
                                            31, 32, 33, 63, 64, 65, 127, 129, 257, 1000, 70001};

// Floats must satisfy |got - want| <= absolute + relative * |want|, and NaN equals NaN. Integers
// may be `absolute` apart.
struct Tolerance {
  double absolute = 0, relative = 0;
};

template <class T>
Tensor MakeTensor(const Shape& shape, const std::vector<T>& values,
                  const Quantization& quantization = {}) {
  Tensor tensor(TensorType{DTypeOf<T>(), shape, quantization});
  DOPPIO_CHECK(std::cmp_equal(values.size(), tensor.size()), values.size(), " values for ", shape);
  size_t i = 0;
  for (T& value : tensor.mutable_values<T>()) value = values[i++];
  return tensor;
}

// Fails the test unless the types are equal and the values close.
void ExpectNear(const Tensor& got, const Tensor& want, Tolerance tolerance = {},
                std::source_location where = std::source_location::current());
// Fails the test unless `action` throws an Error whose message contains `text`.
void ExpectThrows(const std::function<void()>& action, std::string_view text,
                  std::source_location where = std::source_location::current());
// Calls `action` with kernels held to each SIMD target in turn.
void ForEachSimdTarget(const std::function<void()>& action);
// Runs a prototxt with and without rewriting, on every SIMD target, and expects close outputs.
// Returns the number of steps of the rewritten net.
size_t ExpectRewriteKeepsResults(std::string_view prototxt, const TensorMap& weights,
                                 const TensorMap& inputs, Tolerance tolerance = {},
                                 std::source_location where = std::source_location::current());

// Runs one operator through the real registry. Each Expect of a result runs it on every SIMD
// target, on one thread and on three, twice over poisoned outputs, with its inputs as constants,
// and in place where the declaration allows. It reports only the first of those runs that fails.
// Inputs count in order. An output's name is the one in the declaration; any other name stands for
// the next output.
class OpTester {
 public:
  explicit OpTester(std::string type) { spec_.type = std::move(type); }

  OpTester& Arg(Argument arg);
  template <class T>
  OpTester& Arg(std::string name, const T& value) {
    if constexpr (std::is_integral_v<T>) {
      return Arg(Argument::Int(std::move(name), static_cast<int64_t>(value)));
    } else if constexpr (std::is_floating_point_v<T>) {
      return Arg(Argument::Float(std::move(name), static_cast<float>(value)));
    } else {
      return Arg(Argument::String(std::move(name), std::string(value)));
    }
  }
  OpTester& Ints(std::string name, std::vector<int64_t> values) {
    return Arg(Argument::Ints(std::move(name), std::move(values)));
  }
  OpTester& Floats(std::string name, const std::vector<float>& values) {
    return Arg(Argument::Floats(std::move(name), values));
  }
  OpTester& Engine(std::string engine);
  OpTester& Seed(uint32_t seed);  // The default is fixed too.
  OpTester& Within(double absolute, double relative = 0);

  OpTester& Input(std::string name, Tensor tensor);
  template <class T>
  OpTester& Input(std::string name, const Shape& shape, const std::vector<T>& values,
                  const Quantization& quantization = {}) {
    return Input(std::move(name), MakeTensor<T>(shape, values, quantization));
  }
  template <class T>
  OpTester& RandomInput(std::string name, const Shape& shape, double low, double high,
                        const Quantization& quantization = {}) {
    return Input(std::move(name), RandomTensor({DTypeOf<T>(), shape, quantization}, low, high,
                                               spec_.inputs.size() + 1));
  }
  const Tensor& input(std::string_view name) const;

  // Names all outputs. Without it, they are those that Expect has named so far, or the fewest that
  // the declaration needs.
  OpTester& Outputs(std::vector<std::string> names);

  OpTester& Expect(const std::string& name, const Tensor& want,
                   std::source_location where = std::source_location::current());
  template <class T>
  OpTester& Expect(const std::string& name, const Shape& shape, const std::vector<T>& values,
                   const Quantization& quantization = {},
                   std::source_location where = std::source_location::current()) {
    return Expect(name, MakeTensor<T>(shape, values, quantization), where);
  }
  // Expects `reference` of each element of the first input, which is of type T.
  template <class T = float, class F>
  OpTester& ExpectEach(const std::string& name, const F& reference,
                       std::source_location where = std::source_location::current()) {
    const Tensor& x = input(spec_.inputs.at(0));
    std::vector<decltype(reference(T{}))> want;
    for (const T& value : x.values<T>()) want.push_back(reference(value));
    return Expect(name, MakeTensor(x.shape(), want), where);
  }

  // The message must contain `text`. A load error comes before any input is seen.
  void ExpectLoadError(std::string_view text,
                       std::source_location where = std::source_location::current()) const;
  void ExpectError(std::string_view text,
                   std::source_location where = std::source_location::current()) const;

  // Runs once, on the current SIMD target, and returns the outputs in order.
  std::vector<Tensor> Run(int threads = 1) const;

 private:
  OpSpec CompleteSpec() const;
  void AddOutput(const std::string& name);

  OpSpec spec_;
  TensorMap inputs_;
  Tolerance tolerance_;
};

}  // namespace doppio
