#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

using Floats = std::vector<float>;

float Sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

// ONNX's definitions of LSTM, GRU and RNN, one element at a time.
struct Reference {
  int64_t gates, steps, batch, inputs, units, directions;
  bool reverse, linear_before_reset;
  std::string padding;
  std::vector<int32_t> lengths;
  std::span<const float> x{}, w{}, r{}, b{}, p{};
  Floats h{}, c{}, y{};

  void Run() {
    y.assign(static_cast<size_t>(steps * directions * batch * units), 0);
    for (int64_t way = 0; way < directions; ++way) {
      for (int64_t i = 0; i < steps * batch; ++i) {
        Step(way, reverse || way == 1 ? steps - 1 - i / batch : i / batch, i % batch);
      }
    }
  }
  void Step(int64_t way, int64_t t, int64_t n) {
    const int64_t first = (way * batch + n) * units;
    const Floats old(h.begin() + first, h.begin() + first + units);
    const auto term = [&](int64_t gate, int64_t unit, const float* state) {
      const int64_t row = gate * units + unit, depth = state != nullptr ? units : inputs;
      const float* const values = state != nullptr ? state : &x[(t * batch + n) * inputs];
      float sum = b[(2 * way + (state != nullptr ? 1 : 0)) * gates * units + row];
      for (int64_t k = 0; k < depth; ++k) {
        sum += values[k] * (state != nullptr ? r : w)[(way * gates * units + row) * depth + k];
      }
      return sum;
    };
    const auto gate = [&](int64_t g, int64_t u) {
      return term(g, u, nullptr) + term(g, u, old.data());
    };
    Floats reset = old;
    for (int64_t u = 0; gates == 3 && u < units; ++u) reset[u] *= Sigmoid(gate(1, u));
    for (int64_t u = 0; u < units; ++u) {
      float &hidden = h[first + u], &cell = c[first + u];
      const auto peephole = [&](int64_t g) { return p[(way * 3 + g) * units + u] * cell; };
      if (t >= lengths[n]) {
        if (padding == "drop") hidden = cell = 0;
        if (padding == "zeros") continue;
      } else if (gates == 4) {
        cell = Sigmoid(gate(2, u) + peephole(2)) * cell +
               Sigmoid(gate(0, u) + peephole(0)) * std::tanh(gate(3, u));
        hidden = Sigmoid(gate(1, u) + peephole(1)) * std::tanh(cell);
      } else if (gates == 3) {
        const float recurrent = linear_before_reset ? Sigmoid(gate(1, u)) * term(2, u, old.data())
                                                    : term(2, u, reset.data());
        const float kept = Sigmoid(gate(0, u));
        hidden = kept * hidden + (1 - kept) * std::tanh(term(2, u, nullptr) + recurrent);
      } else {
        hidden = std::tanh(gate(0, u));
      }
      y[((t * directions + way) * batch + n) * units + u] = hidden;
    }
  }
};

TEST(RecurrentLayerTest, MatchesOnnxDefinitions) {
  std::mt19937 random(7);
  const auto draw = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  for (int round = 0; round < 19; ++round) {
    const int64_t gates = std::array{4, 3, 1}[round % 3], way = draw(3), k = way == 2 ? 2 : 1;
    // The last round has more steps than are projected at once.
    const int64_t steps = round == 18 ? 70 : draw(6), n = round == 18 ? 5 : 1 + draw(4);
    const int64_t inputs = 1 + draw(9), d = round == 18 ? 3 : 1 + draw(36);
    Reference want{gates,
                   steps,
                   n,
                   inputs,
                   d,
                   k,
                   way == 1,
                   round % 2 == 0,
                   std::array{"zeros", "hold", "drop"}[round / 3 % 3],
                   {}};
    for (int64_t i = 0; i < n; ++i) want.lengths.push_back(static_cast<int32_t>(draw(steps + 1)));
    OpTester op(gates == 4 ? "LSTM" : gates == 3 ? "GRU" : "RNN");
    op.Arg("direction", std::array{"forward", "reverse", "bidirectional"}[way])
        .Arg("padding", want.padding)
        .RandomInput<float>("X", {steps, n, inputs}, -1, 1)
        .RandomInput<float>("W", {k, gates * d, inputs}, -1, 1)
        .RandomInput<float>("R", {k, gates * d, d}, -0.3, 0.3)
        .RandomInput<float>("B", {k, 2 * gates * d}, -1, 1)
        .Input<int32_t>("lengths", {n}, want.lengths)
        .RandomInput<float>("h", {k, n, d}, -1, 1)
        .Within(2e-5);
    const auto values = [&](const char* name) { return op.input(name).values<float>(); };
    if (gates == 3) op.Arg("linear_before_reset", want.linear_before_reset);
    if (gates == 4) {
      op.RandomInput<float>("c", {k, n, d}, -1, 1).RandomInput<float>("P", {k, 3 * d}, -1, 1);
      want.p = values("P");
    }
    want.x = values("X"), want.w = values("W"), want.r = values("R"), want.b = values("B");
    want.h.assign(values("h").begin(), values("h").end());
    const std::span<const float> cell = values(gates == 4 ? "c" : "h");
    want.c.assign(cell.begin(), cell.end());
    want.Run();
    op.Expect<float>("Y", {steps, k, n, d}, want.y).Expect<float>("Y_h", {k, n, d}, want.h);
    if (gates == 4) op.Expect<float>("Y_c", {k, n, d}, want.c);
  }
}

TEST(RecurrentLayerTest, TakesEmptyTensorsForAbsentInputs) {
  const auto rnn = [](const char* activation) {
    OpTester op("RNN");
    op.Arg("activation", activation)
        .Input<float>("X", {2, 1, 1}, {1, -9})
        .Input<float>("W", {1, 1, 1}, {2})
        .Input<float>("R", {1, 1, 1}, {3})
        .Input<float>("B", {0}, {})
        .Within(1e-6);
    return op;
  };
  rnn("Relu")
      .Input<int32_t>("lengths", {0}, {})
      .Input<float>("h", {1}, {1})
      .Expect<float>("Y", {2, 1, 1, 1}, {5, 0});
  rnn("Sigmoid").Expect<float>("Y", {2, 1, 1, 1}, {Sigmoid(2), Sigmoid(3 * Sigmoid(2) - 18)});
  rnn("Tanh").Input<int32_t>("lengths", {1}, {3}).ExpectError("does not fit the 2 steps");
}

TEST(InferenceLSTMTest, StacksLayersInPyTorchsGateOrder) {
  // With no recurrent weights and a closed forget gate, each step is a function of its input.
  const auto layer = [](float x) {
    return Sigmoid(3 * x) * std::tanh(Sigmoid(x) * std::tanh(2 * x));
  };
  OpTester op("InferenceLSTM");
  op.Arg("num_layers", 2).Arg("batch_first", 1).Within(1e-6);
  op.Input<float>("X", {2, 3, 1}, {1, 2, 3, -1, -2, 0.5f});
  for (const char* state : {"h", "c"}) op.Input<float>(state, {2, 2, 1}, {1, 2, 3, 4});
  for (const std::string i : {"0", "1"}) {
    op.Input<float>("w" + i, {4, 1}, {1, 0, 2, 3}).Input<float>("r" + i, {4, 1}, {0, 0, 0, 0});
    op.Input<float>("bw" + i, {4}, {0, -50, 0, 0}).Input<float>("br" + i, {4}, {0, -50, 0, 0});
  }
  op.Outputs({"Y", "Y_h", "Y_c"})
      .ExpectEach("Y", [&](float x) { return layer(layer(x)); })
      .Expect<float>("Y_h", {2, 2, 1},
                     {layer(3), layer(0.5f), layer(layer(3)), layer(layer(0.5f))});
  op.Arg("bidirectional", 1).ExpectLoadError("needs 4 weights");
}

TEST(UnitTest, UpdatesOnlySequencesThatHaveNotEnded) {
  const float c = Sigmoid(2 + 0.5f) * 3 + Sigmoid(1) * std::tanh(-1.0f);
  for (const bool drop : {false, true}) {
    OpTester("LSTMUnit")
        .Arg("forget_bias", 0.5)
        .Arg("drop_states", drop)
        .Input<float>("h", {1, 2, 1}, {1, 2})
        .Input<float>("c", {1, 2, 1}, {3, 4})
        .Input<float>("gates", {1, 2, 4}, {1, 2, 3, -1, 0, 0, 0, 0})
        .Input<int32_t>("lengths", {2}, {2, 1})
        .Input<int32_t>("t", {1}, {1})
        .Outputs({"next_h", "next_c"})
        .Within(1e-6)
        .Expect<float>("next_h", {1, 2, 1}, {Sigmoid(3) * std::tanh(c), drop ? 0.0f : 2.0f})
        .Expect<float>("next_c", {1, 2, 1}, {c, drop ? 0.0f : 4.0f});
  }
  OpTester("GRUUnit")
      .Arg("sequence_lengths", 0)
      .Input<float>("h", {1, 1, 1}, {2})
      .Input<float>("gates", {1, 1, 3}, {kNan, 1, -1})
      .Input<int32_t>("t", {1}, {9})
      .Within(1e-6)
      .Expect<float>("next_h", {1, 1, 1}, {Sigmoid(1) * 2 + (1 - Sigmoid(1)) * std::tanh(-1.0f)});
}

TEST(GluTest, GatesOneHalfWithTheOther) {
  for (const int64_t half : {1, 17, 9001}) {
    OpTester op("Glu");
    op.RandomInput<float>("X", {3, 2 * half}, -3, 3).Within(1e-6);
    const std::span<const float> x = op.input("X").values<float>();
    Floats want;
    for (int64_t i = 0; i < 3 * half; ++i) {
      want.push_back(x[i + i / half * half] * Sigmoid(x[i + (i / half + 1) * half]));
    }
    op.Expect<float>("Y", {3, half}, want);
  }
  OpTester("Glu").Input<float>("X", {3}, {1, 2, 3}).ExpectError("cannot be halved");
}

}  // namespace
}  // namespace doppio
