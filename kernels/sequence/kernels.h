#pragma once

#include <cstdint>
#include <span>

// One step of one sequence. In the recurrent cells, gates come before their activations, and every
// array is as long as the result, which may be any of the inputs.

namespace doppio::kernels {

struct LstmGates {
  const float* input = nullptr;
  const float* forget = nullptr;
  const float* output = nullptr;
  const float* candidate = nullptr;
  float forget_bias = 0;
  // Optional: the cell state's weights in the input, output and forget gates, one after another.
  const float* peepholes = nullptr;
};

// c = sigmoid(forget) * previous_c + sigmoid(input) * tanh(candidate)
// h = sigmoid(output) * tanh(c)
void LstmCell(const LstmGates& gates, const float* previous_c, float* c, std::span<float> h);

// h = sigmoid(update) * previous_h + (1 - sigmoid(update)) * tanh(candidate)
void GruCell(const float* update, const float* candidate, const float* previous_h,
             std::span<float> h);

// y = x * sigmoid(gate) + addend. The addend is optional.
void ApplyGate(const float* x, const float* gate, const float* addend, std::span<float> y);

enum class Activation : uint8_t { kTanh, kRelu, kSigmoid };
void Activate(Activation activation, const float* x, std::span<float> y);

// Copies x[begin, end) to the same place in y, and fills the rest of y. `x` may be y.
void KeepRange(const float* x, int64_t begin, int64_t end, float fill, std::span<float> y);

// totals[to] = scores[to] + the greatest over `from` of previous[from] + transitions[from][to]
void ViterbiStep(const float* previous, const float* transitions, const float* scores,
                 std::span<float> totals);

}  // namespace doppio::kernels
