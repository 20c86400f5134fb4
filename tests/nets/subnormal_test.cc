#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <string>
#include <vector>

#include "core/cpu/float_mode.h"
#include "doppio/detail/random_tensor.h"
#include "doppio/doppio.h"
#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

constexpr float kTiny = 3e-41f;

bool IsSubnormal(float x) {
  const uint32_t magnitude = std::bit_cast<uint32_t>(x) << 1 >> 1;
  return magnitude != 0 && magnitude < 0x800000;
}

// A third of the values are subnormal. If `saturating`, another third make exp underflow, or
// nearly.
Tensor Awkward(const Shape& shape, bool saturating) {
  Tensor tensor = RandomTensor({DType::kFloat, shape}, 0.5, 1);
  const std::span<float> values = tensor.mutable_values<float>();
  for (size_t i = 0; i < values.size(); ++i) {
    if (i % 3 == 0) values[i] *= kTiny;
    if (i % 3 == 1 && saturating) values[i] *= i % 2 == 0 ? -110.0f : -1e4f;
  }
  return tensor;
}

// `y = Type(inputs)`, with more of the text format in `rest`.
std::string Op(const char* type, const std::vector<std::string>& inputs, const char* output = "y",
               const char* rest = "") {
  std::string text = Text("op { type: \"", type, "\" output: \"", output, "\" ", rest);
  for (const std::string& input : inputs) text += Text(" input: \"", input, "\"");
  return text + " }\n";
}

struct Case {
  std::string net;
  Shape x, w = {1};
};

std::vector<Case> InexactCases() {
  const char* const three = R"(arg { name: "kernel" i: 3 })";
  std::vector<Case> cases = {
      {Op("FC", {"x", "w", "b"}), {40, 64}, {32, 64}},
      {Op("MatMul", {"x", "w"}), {40, 64}, {64, 32}},
      {Op("BatchMatMul", {"x", "w"}), {2, 40, 64}, {2, 64, 32}},
      {Op("BatchMatMul", {"x", "x"}), {2, 32, 32}},
      {Op("DotProduct", {"x", "w"}), {8, 64}, {8, 64}},
      {Op("Conv", {"x", "w"}, "y", three), {1, 32, 20, 20}, {32, 32, 3, 3}},
      {Op("Conv", {"x", "w"}, "y", R"(arg { name: "kernel" i: 3 } arg { name: "group" i: 32 })"),
       {1, 32, 9, 9},
       {32, 1, 3, 3}},
      {Op("Conv", {"x", "w"}, "c", R"(arg { name: "kernel" i: 1 })") + Op("Sum", {"c", "x"}, "s") +
           Op("Relu", {"s"}),
       {1, 32, 6, 6},
       {32, 32, 1, 1}},
      {Op("ConvTranspose", {"x", "w"}, "y", three), {1, 8, 5, 5}, {8, 4, 3, 3}},
      {Op("AffineChannel", {"x", "w", "b"}), {1, 32, 4, 4}, {32}},
  };
  for (const char* type :
       {"Softmax", "Sigmoid", "Exp", "Tanh", "Erf", "Gelu", "Swish", "Softplus"}) {
    cases.push_back({Op(type, {"x"}), {5, 100}});
  }
  return cases;
}

Tensor Answer(const Case& test, const Tensor& x, const Tensor& w, int threads,
              const RunOptions& options = {}) {
  const Predictor predictor(
      {ParseNet(test.net), {{"w", w}, {"b", RandomTensor({DType::kFloat, {32}}, 0, 0)}}},
      {.outputs = {"y"}, .workspace = {.pool = std::make_shared<ThreadPool>(threads)}});
  cpu::WriteFloatRegister(cpu::ReadFloatRegister() & ~cpu::kFloatStatusBits);
  return predictor.Run({{"x", x}}, options).at("y");
}

// Sets this thread's register as a host might, while it lives.
class HostMode {
 public:
  explicit HostMode(uint64_t bits) { cpu::WriteFloatRegister(bits); }
  ~HostMode() { cpu::WriteFloatRegister(before_); }

 private:
  const uint64_t before_ = cpu::ReadFloatRegister();
};

// Some processors show no slowdown, so this asks the one that it runs on whether it met any.
TEST(SubnormalTest, ProductsAndTranscendentalFunctionsMeetNone) {
  struct Flags : Observer {
    void OnStep(const StepEvent&) override { seen |= cpu::ReadFloatRegister(); }
    uint64_t seen = 0;
  };
  constexpr uint64_t kSubnormalOperand = 2 & cpu::kFloatStatusBits;  // MXCSR's flag DE.
  ForEachSimdTarget([&] {
    for (const Case& test : InexactCases()) {
      SCOPED_TRACE(test.net);
      const Tensor x = Awkward(test.x, true), w = Awkward(test.w, false);
      Flags flags;
      const Tensor y = Answer(test, x, w, 1, {.observer = &flags});
      EXPECT_EQ(flags.seen & kSubnormalOperand, 0U);
      EXPECT_TRUE(std::ranges::none_of(y.values<float>(), IsSubnormal));
    }
  });
}

TEST(SubnormalTest, ExactStepsKeepThemBesideInexactOnes) {
  const Case chain{Op("Sigmoid", {"x"}, "gate") + Op("Floor", {"gate"}, "zero") +
                       Op("Add", {"zero", "x"}, "sum") + Op("Relu", {"sum"}, "r") +
                       Op("Cast", {"r"}, "wide", R"(arg { name: "to" i: 13 })") +
                       Op("Cast", {"wide"}, "narrow", R"(arg { name: "to" i: 1 })") +
                       Op("Clip", {"narrow"}, "y", R"(arg { name: "max" f: 2 })"),
                   {200'000}};
  const Tensor x = Awkward(chain.x, false);
  for (const uint64_t host : {cpu::kKeepBits, cpu::kFlushBits}) {
    for (const int threads : {1, 3}) {
      const HostMode mode(host);
      EXPECT_TRUE(std::ranges::equal(Answer(chain, x, x, threads).bytes(), x.bytes()));
    }
  }
}

TEST(SubnormalTest, HostsModeChangesNoResultAndIsRestored) {
  std::vector<Case> cases = InexactCases();
  // An argument that is parsed, a constant that is folded, and a factor that goes into weights.
  const char* const tiny = R"(arg { name: "scale" f: 1e-40 })";
  cases.push_back({Op("Scale", {"x"}, "y", tiny), {300'000}});
  cases.push_back({Op("Add", {"w", "w"}, "twice") + Op("Sub", {"twice", "x"}), {90}, {90}});
  cases.push_back({Op("Conv", {"x", "w"}, "c", R"(arg { name: "kernel" i: 1 })") +
                       Op("Scale", {"c"}, "y", R"(arg { name: "scale" f: 1e30 })"),
                   {1, 1, 4, 4},
                   {32, 1, 1, 1}});
  for (const Case& test : cases) {
    SCOPED_TRACE(test.net);
    const Tensor x = Awkward(test.x, true), w = Awkward(test.w, false);
    const Tensor want = Answer(test, x, w, 1);
    const HostMode mode(cpu::kFlushBits);
    const uint64_t before = cpu::ReadFloatRegister() & ~cpu::kFloatStatusBits;
    EXPECT_TRUE(std::ranges::equal(Answer(test, x, w, 3).bytes(), want.bytes()));
    EXPECT_THROW(Answer(test, Tensor(DType::kBool, {1}), w, 1), Error);
    EXPECT_EQ(cpu::ReadFloatRegister() & ~cpu::kFloatStatusBits, before);
  }
}

}  // namespace
}  // namespace doppio
