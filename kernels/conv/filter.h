#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>

#include "kernels/conv/kernels.h"
#include "kernels/conv/winograd_kernels.h"
#include "kernels/gemm/packed_matrix.h"

namespace doppio {

// The sizes of a convolution's weights.
struct FilterShape {
  int64_t groups = 1;
  int64_t inputs = 0, outputs = 0;  // The channels of one group.
  int64_t taps = 0;

  int64_t depth() const { return inputs * taps; }
  int64_t bytes() const { return 4 * groups * outputs * depth(); }
  // One input and one output in each group, and a window whose sum a float can hold.
  bool is_depthwise() const { return groups > 1 && inputs == 1 && outputs == 1 && taps <= 4096; }
};

// A convolution's weights in the forms that its algorithms read. Which algorithm is best depends on
// the maps that come, so only the panels are made at once. The other forms are derived from them on
// first use. Any number of threads may call the const functions.
class FloatFilter {
 public:
  // `weights` is [output][input][tap] if `taps_last`, and else [output][tap][input]. `scale`
  // multiplies each output's weights. It and `bias` may be empty.
  void Pack(const WorkContext& ctx, const FilterShape& shape, const float* weights, bool taps_last,
            std::span<const float> scale, std::span<const float> bias);

  // A column for each output channel, whose rows run through the inputs of one tap after another.
  // A depthwise filter is a single group of narrow panels.
  const PackedView& panels() const { return panels_.view(); }
  // Null, or the biases from a group's first output on.
  const float* BiasOf(int64_t group) const;

  // As [output][input][tap].
  const float* ByOutput() const;
  // For that many points. `transform(PackedMatrix&)` makes it if it is not there yet.
  template <class F>
  const PackedView& ForWinograd(int points, const F& transform) const {
    return Derive(winograd_[points / 2 - 2], transform).view();
  }

  // The entries of the kernels' tables that were in use when it was packed.
  const kernels::ConvKernels& entry() const { return *entry_; }
  const kernels::WinogradKernels& winograd_entry() const { return *winograd_entry_; }

 private:
  template <class T>
  struct Derived {
    std::atomic<bool> ready =
        false;  // Released after `form` is written, acquired before it is read.
    T form;
  };

  template <class T, class F>
  const T& Derive(Derived<T>& derived, const F& make) const {
    if (!derived.ready.load(std::memory_order_acquire)) {
      const std::lock_guard lock(deriving_);
      if (!derived.ready.load(std::memory_order_relaxed)) make(derived.form);
      derived.ready.store(true, std::memory_order_release);
    }
    return derived.form;
  }

  FilterShape shape_;
  PackedMatrix panels_;
  const kernels::ConvKernels* entry_ = nullptr;
  const kernels::WinogradKernels* winograd_entry_ = nullptr;
  mutable std::mutex deriving_;
  mutable Derived<Buffer<float>> by_output_;
  mutable std::array<Derived<PackedMatrix>, 3> winograd_;
};

}  // namespace doppio
