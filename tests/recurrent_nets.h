#pragma once

#include <cstdint>
#include <string>

#include "doppio/detail/blob_map.h"
#include "doppio/detail/random_tensor.h"

// RecurrentNetworks as Caffe2's cells write them. They read x, lengths, h0 and perhaps c0.

namespace doppio {

inline std::string FCText(const std::string& x, const std::string& name) {
  return Text(R"(op { type: "FC" input: [")", x, R"(", ")", name, R"(_w", ")", name,
              R"(_b"] output: ")", name, R"(" arg { name: "axis" i: 2 } })");
}

// A loop over the blob `sequence`, whose step reads x_t and h_prev, and writes h. With `cell`, it
// also reads c_prev and writes c.
inline std::string LoopText(const std::string& sequence, const std::string& step, bool cell) {
  const auto also = [&](const char* text) { return cell ? text : ""; };
  return Text(
      R"(op { type: "RecurrentNetwork" input: [")", sequence, R"(", "h0")", also(R"(, "c0")"),
      R"(] output: ["h_all", "h_last", )", also(R"("c_all", "c_last", )"), R"("scratch"])",
      R"(arg { name: "recurrent_states" strings: ["hs")", also(R"(, "cs")"), "] }",
      R"(arg { name: "initial_recurrent_state_ids" ints: [1)", also(", 2"), "] }",
      R"(arg { name: "link_internal" strings: ["x_t", "h_prev", "h")", also(R"(, "c_prev", "c")"),
      R"(] } arg { name: "link_external" strings: [")", sequence, R"(", "hs", "hs")",
      also(R"(, "cs", "cs")"), R"(] } arg { name: "link_offset" ints: [0, 0, 1)", also(", 0, 1"),
      R"(] } arg { name: "alias_src" strings: ["hs", "hs")", also(R"(, "cs", "cs")"),
      R"(] } arg { name: "alias_dst" strings: ["h_all", "h_last")", also(R"(, "c_all", "c_last")"),
      R"(] } arg { name: "alias_offset" ints: [1, -1)", also(", 1, -1"),
      R"(] } arg { name: "step_net" n {)", step, "} } }");
}

inline std::string LstmText(bool drop_states) {
  return FCText("x", "i2h") + LoopText("i2h",
                                       Text(FCText("h_prev", "gates"), R"(
      op { type: "Sum" input: ["gates", "x_t"] output: "gates" }
      op { type: "LSTMUnit" input: ["h_prev", "c_prev", "gates", "lengths", "timestep"]
           output: ["h", "c"] arg { name: "forget_bias" f: 0.7 }
           arg { name: "drop_states" i: )",
                                            drop_states ? 1 : 0, "} }"),
                                       true);
}

inline std::string GruText(bool linear_before_reset) {
  const std::string candidate =
      linear_before_reset
          ? FCText("h_prev", "n") + R"(op { type: "Mul" input: ["gate", "n"] output: "n" })"
          : R"(op { type: "Mul" input: ["gate", "h_prev"] output: "m" })" + FCText("m", "n");
  return FCText("x", "i2h") + LoopText("i2h",
                                       Text(R"(
      op { type: "Split" input: "x_t" output: ["xr", "xz", "xn"] arg { name: "axis" i: 2 } })",
                                            FCText("h_prev", "r"), FCText("h_prev", "z"), R"(
      op { type: "Sum" input: ["r", "xr"] output: "r" }
      op { type: "Sigmoid" input: "r" output: "gate" })",
                                            candidate, R"(
      op { type: "Sum" input: ["z", "xz"] output: "z" }
      op { type: "Sum" input: ["n", "xn"] output: "n" }
      op { type: "Concat" input: ["r", "z", "n"] output: ["all", "dims"] arg { name: "axis" i: 2 } }
      op { type: "GRUUnit" input: ["h_prev", "all", "lengths", "timestep"] output: "h" })"),
                                       false);
}

// The weights of an LSTM, for 4 gates, or of a GRU, for 3.
inline TensorMap CellWeights(int64_t gates, int64_t inputs, int64_t units) {
  TensorMap weights;
  const auto add = [&](const std::string& name, const Shape& shape) {
    weights[name] = RandomTensor({DType::kFloat, shape}, -0.5, 0.5, weights.size() + 1);
  };
  const auto add_fc = [&](const std::string& name, int64_t rows, int64_t columns) {
    add(name + "_w", {rows, columns});
    add(name + "_b", {rows});
  };
  add_fc("i2h", gates * units, inputs);
  add("h0", {units});
  if (gates == 4) {
    add_fc("gates", gates * units, units);
    add("c0", {units});
  } else {
    for (const char* gate : {"r", "z", "n"}) add_fc(gate, units, units);
  }
  return weights;
}

inline TensorMap SequenceRequest(int64_t steps, int64_t batch, int64_t inputs) {
  return {{"x", RandomTensor({DType::kFloat, {steps, batch, inputs}}, -1, 1)},
          {"lengths", RandomTensor({DType::kInt32, {batch}}, 0, static_cast<double>(steps))}};
}

}  // namespace doppio
