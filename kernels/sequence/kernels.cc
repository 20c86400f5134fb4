#include "kernels/sequence/kernels.h"

#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sequence/kernels.cc"

#include <hwy/foreach_target.h>

#include "kernels/common/lanes-inl.h"
#include "kernels/common/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

void LstmCell(const LstmGates& gates, const float* previous_c, float* c, std::span<float> h) {
  const int64_t size = std::ssize(h);
  // Two loops, so that the processor overlaps iterations and does not wait for c to get tanh(c).
  ForVectors(size, [&](int64_t i, auto lanes) HWY_ATTR {
    const auto previous = lanes.Load(previous_c + i);
    auto input = lanes.Load(gates.input + i);
    auto forget = hn::Add(lanes.Load(gates.forget + i), Splat(gates.forget_bias));
    if (gates.peepholes != nullptr) {
      input = hn::MulAdd(lanes.Load(gates.peepholes + i), previous, input);
      forget = hn::MulAdd(lanes.Load(gates.peepholes + 2 * size + i), previous, forget);
    }
    const auto added =
        hn::Mul(Sigmoid(kFloatTag, input), Tanh(kFloatTag, lanes.Load(gates.candidate + i)));
    lanes.Store(hn::MulAdd(Sigmoid(kFloatTag, forget), previous, added), c + i);
  });
  ForVectors(size, [&](int64_t i, auto lanes) HWY_ATTR {
    const auto cell = lanes.Load(c + i);
    auto output = lanes.Load(gates.output + i);
    if (gates.peepholes != nullptr) {
      output = hn::MulAdd(lanes.Load(gates.peepholes + size + i), cell, output);
    }
    lanes.Store(hn::Mul(Sigmoid(kFloatTag, output), Tanh(kFloatTag, cell)), h.data() + i);
  });
}

void GruCell(const float* update, const float* candidate, const float* previous_h,
             std::span<float> h) {
  ForVectors(std::ssize(h), [&](int64_t i, auto lanes) HWY_ATTR {
    const auto kept = Sigmoid(kFloatTag, lanes.Load(update + i));
    const auto added = hn::Mul(hn::Sub(Splat(1), kept), Tanh(kFloatTag, lanes.Load(candidate + i)));
    lanes.Store(hn::MulAdd(kept, lanes.Load(previous_h + i), added), h.data() + i);
  });
}

void ApplyGate(const float* x, const float* gate, const float* addend, std::span<float> y) {
  ForVectors(std::ssize(y), [&](int64_t i, auto lanes) HWY_ATTR {
    const auto gated = hn::Mul(lanes.Load(x + i), Sigmoid(kFloatTag, lanes.Load(gate + i)));
    lanes.Store(addend != nullptr ? hn::Add(gated, lanes.Load(addend + i)) : gated, y.data() + i);
  });
}

void Activate(Activation activation, const float* x, std::span<float> y) {
  ForVectors(std::ssize(y), [&](int64_t i, auto lanes) HWY_ATTR {
    const auto v = lanes.Load(x + i);
    lanes.Store(activation == Activation::kTanh   ? Tanh(kFloatTag, v)
                : activation == Activation::kRelu ? AtLeast(Splat(0), v)
                                                  : Sigmoid(kFloatTag, v),
                y.data() + i);
  });
}

void KeepRange(const float* x, int64_t begin, int64_t end, float fill, std::span<float> y) {
  float* const to = y.data();
  const auto fill_from = [fill](float* first) {
    return [=](int64_t i, auto lanes) HWY_ATTR { lanes.Store(Splat(fill), first + i); };
  };
  ForVectors(begin, fill_from(to));
  ForVectors(x != to ? end - begin : 0, [=](int64_t i, auto lanes) HWY_ATTR {
    lanes.Store(lanes.Load(x + begin + i), to + begin + i);
  });
  ForVectors(std::ssize(y) - end, fill_from(to + end));
}

void ViterbiStep(const float* previous, const float* transitions, const float* scores,
                 std::span<float> totals) {
  const int64_t tags = std::ssize(totals);
  ForVectors(tags, [&](int64_t to, auto lanes) HWY_ATTR {
    auto best = hn::Add(Splat(previous[0]), lanes.Load(transitions + to));
    for (int64_t from = 1; from < tags; ++from) {
      const auto total = hn::Add(Splat(previous[from]), lanes.Load(transitions + from * tags + to));
      best = AtLeast(total, best);
    }
    lanes.Store(hn::Add(best, lanes.Load(scores + to)), totals.data() + to);
  });
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(LstmCell);
HWY_EXPORT(GruCell);
HWY_EXPORT(ApplyGate);
HWY_EXPORT(Activate);
HWY_EXPORT(KeepRange);
HWY_EXPORT(ViterbiStep);

void KeepRange(const float* x, int64_t begin, int64_t end, float fill, std::span<float> y) {
  HWY_DYNAMIC_DISPATCH(KeepRange)(x, begin, end, fill, y);
}

void LstmCell(const LstmGates& gates, const float* previous_c, float* c, std::span<float> h) {
  HWY_DYNAMIC_DISPATCH(LstmCell)(gates, previous_c, c, h);
}

void GruCell(const float* update, const float* candidate, const float* previous_h,
             std::span<float> h) {
  HWY_DYNAMIC_DISPATCH(GruCell)(update, candidate, previous_h, h);
}

void ApplyGate(const float* x, const float* gate, const float* addend, std::span<float> y) {
  HWY_DYNAMIC_DISPATCH(ApplyGate)(x, gate, addend, y);
}

void Activate(Activation activation, const float* x, std::span<float> y) {
  HWY_DYNAMIC_DISPATCH(Activate)(activation, x, y);
}

void ViterbiStep(const float* previous, const float* transitions, const float* scores,
                 std::span<float> totals) {
  HWY_DYNAMIC_DISPATCH(ViterbiStep)(previous, transitions, scores, totals);
}

}  // namespace doppio::kernels
#endif
