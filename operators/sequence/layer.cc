#include "operators/sequence/layer.h"

#include <algorithm>

#include "kernels/gemm/product.h"

namespace doppio {
namespace {

// Inputs are projected for several steps at once: enough rows to multiply at full speed, and few
// enough that memory does not grow with the length of the sequence.
constexpr int64_t kProjectedRows = 240;

}  // namespace

void RecurrentLayer::Pack(const WorkContext& ctx, const Cell& cell, const LayerWeights& weights) {
  cell_ = cell;
  inputs_ = weights.inputs;
  units_ = weights.units;
  const int64_t width = cell.gates() * units_;
  const bool gru = cell.kind == Cell::Kind::kGru;
  const int64_t first_columns = gru ? width - units_ : width;
  input_.Pack(ctx, {weights.input, inputs_, width, true});
  recurrent_.Pack(ctx, {weights.recurrent, units_, first_columns, true});
  if (gru) candidate_.Pack(ctx, {weights.recurrent + first_columns * units_, units_, units_, true});
  if (weights.input_bias.empty()) return;
  // The two biases become one, except where the reset gate scales the recurrent one.
  const int64_t summed = gru && cell.linear_before_reset ? first_columns : width;
  const Scratch<float> bias(width);
  for (int64_t i = 0; i < width; ++i) {
    bias.data()[i] = weights.input_bias[i] + (i < summed ? weights.recurrent_bias[i] : 0);
  }
  input_.SetBias(bias.span());
  if (summed < width) candidate_.SetBias(weights.recurrent_bias.subspan(summed));
}

void RecurrentLayer::Run(const WorkContext& ctx, const Sequence& sequence) const {
  const int64_t steps = sequence.steps, batch = sequence.batch, width = cell_.gates() * units_;
  if (batch == 0 || units_ == 0) return;
  const int64_t chunk = std::min(steps, DivideUp(kProjectedRows, batch));
  const Scratch<float> gates(CheckedMultiply(chunk * batch, width)), spare(batch * units_);
  for (int64_t done = 0; done < steps; done += chunk) {
    ctx.CheckCancelled();
    const int64_t count = std::min(chunk, steps - done);
    const int64_t first = sequence.reverse ? steps - done - count : done;
    MultiplyDense(ctx, sequence.x + first * batch * inputs_, count * batch, false, input_.view(),
                  {gates.data(), width});
    for (int64_t i = 0; i < count; ++i) {
      const int64_t step = sequence.reverse ? count - 1 - i : i;
      Step(ctx, sequence, first + step, gates.data() + step * batch * width, spare.data());
    }
  }
}

void RecurrentLayer::Step(const WorkContext& ctx, const Sequence& sequence, int64_t t, float* gates,
                          float* spare) const {
  const int64_t width = cell_.gates() * units_;
  MultiplyDense(ctx, sequence.h, sequence.batch, false, recurrent_.view(),
                {.y = gates, .stride = width, .addend = gates, .addend_stride = width});
  if (cell_.kind == Cell::Kind::kGru) AddCandidate(ctx, sequence, gates, spare);
  ctx.ParallelFor(sequence.batch, GrainForFlops(kCellFlops * units_), [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      UpdateRow(sequence, t, row, gates + row * width);
    }
  });
}

void RecurrentLayer::AddCandidate(const WorkContext& ctx, const Sequence& sequence, float* gates,
                                  float* spare) const {
  const int64_t batch = sequence.batch, width = 3 * units_;
  const auto size = static_cast<size_t>(units_);
  const float* const reset = gates + units_;
  float* const candidate = gates + 2 * units_;
  if (cell_.linear_before_reset) {
    MultiplyDense(ctx, sequence.h, batch, false, candidate_.view(), {spare, units_});
    for (int64_t row = 0; row < batch; ++row) {
      float* const sum = candidate + row * width;
      kernels::ApplyGate(spare + row * units_, reset + row * width, sum, {sum, size});
    }
    return;
  }
  for (int64_t row = 0; row < batch; ++row) {
    kernels::ApplyGate(sequence.h + row * units_, reset + row * width, nullptr,
                       {spare + row * units_, size});
  }
  MultiplyDense(ctx, spare, batch, false, candidate_.view(),
                {.y = candidate, .stride = width, .addend = candidate, .addend_stride = width});
}

void RecurrentLayer::UpdateRow(const Sequence& sequence, int64_t t, int64_t row,
                               const float* gates) const {
  const std::span<float> h(sequence.h + row * units_, static_cast<size_t>(units_));
  float* const c = cell_.kind == Cell::Kind::kLstm ? sequence.c + row * units_ : nullptr;
  const bool ended = !sequence.lengths.empty() && t >= sequence.lengths[row];
  if (ended) {
    if (cell_.padding == Cell::Padding::kDrop) {
      std::ranges::fill(h, 0.0f);
      if (c != nullptr) std::fill_n(c, units_, 0.0f);
    }
  } else if (cell_.kind == Cell::Kind::kLstm) {
    const auto gate = [&](int i) { return gates + cell_.lstm_order[i] * units_; };
    kernels::LstmCell({gate(0), gate(1), gate(2), gate(3), 0, sequence.peepholes}, c, c, h);
  } else if (cell_.kind == Cell::Kind::kGru) {
    kernels::GruCell(gates, gates + 2 * units_, h.data(), h);
  } else {
    kernels::Activate(cell_.activation, gates, h);
  }
  const auto record = [&](const float* state, float* all) {
    if (all == nullptr) return;
    float* const to = all + t * sequence.step_stride + row * sequence.row_stride;
    if (ended && cell_.padding == Cell::Padding::kZeros) {
      std::fill_n(to, units_, 0.0f);
    } else {
      std::copy_n(state, units_, to);
    }
  };
  record(h.data(), sequence.all_h);
  if (c != nullptr) record(c, sequence.all_c);
}

void StartState(std::span<const float> initial, std::span<float> state) {
  if (initial.empty()) return static_cast<void>(std::ranges::fill(state, 0.0f));
  for (size_t i = 0; i < state.size(); i += initial.size()) {
    std::ranges::copy(initial, state.data() + i);
  }
}

}  // namespace doppio
