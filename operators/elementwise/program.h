#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/cpu/float_mode.h"
#include "doppio/op_context.h"
#include "kernels/common/stores.h"
#include "kernels/elementwise/kernels.h"

namespace doppio::elementwise {

// An array with an element for each of the output's.
struct Term {
  enum class Kind : uint8_t {
    kNone,
    kInput,      // The input `index`, which has as many elements as the output.
    kSingle,     // The input `index`, of which the kernel reads the one element.
    kBroadcast,  // An input that is repeated along some axes.
    kResult,     // Of the step `index`.
  };
  Kind kind = Kind::kNone;
  DType dtype = DType::kUndefined;
  uint8_t element_bytes = 0;
  int index = 0;
};

// Some of the output's axes: bit i stands for axis i.
using AxisSet = uint32_t;

// The loop behind every elementwise operator, and behind chains of them. It takes the output a tile
// at a time: it writes out each broadcast input to the tile's length, unless the previous tile left
// the same, and then calls one kernel after another. Results between steps stay in the first-level
// cache, and only the last step writes the output, which may therefore be an input.
class Program {
 public:
  static constexpr int kMaxBroadcasts = 48;

  // In Infer: Clear, then add terms and steps, then Finish. The last step gives the output.
  void Clear();
  // The input varies along `axes`, and is the same along the others.
  Term Broadcast(int input, DType dtype, AxisSet axes);
  Term AddStep(kernels::ElementKernel kernel, DType result, const std::array<Term, 3>& operands,
               const kernels::Coefficients& coefficients, int flops,
               cpu::Subnormals subnormals = cpu::Subnormals::kKeep);
  // Gives the last step, whose second operand is the last broadcast, a kernel that works by rows.
  // It is used where that operand is the same along long rows, which then need not be written out.
  void OfferRows(kernels::ElementKernel by_rows);
  bool IsLastResult(const Term& term) const {
    return term.kind == Term::Kind::kResult && term.index + 1 == std::ssize(steps_);
  }
  void Finish(const InferContext& ctx, const Shape& shape);

  void Run(const OpContext& ctx) const;

 private:
  struct Step {
    kernels::ElementKernel kernel = nullptr;
    std::array<Term, 3> operands{};
    kernels::Coefficients coefficients{};
    cpu::Subnormals subnormals{};  // So that a step gives the same in a chain as alone.
    kernels::ElementKernel by_rows = nullptr;
    int last_reader = 0;
    int buffer = 0;
  };
  struct Repeated {
    int input = 0;
    int64_t element_bytes = 0;
    AxisSet axes = 0;
    bool read_in_place = false;
    std::array<int64_t, kMaxRank> strides{};  // In bytes, along dims_.
  };
  class Tiles;

  void MergeAxes(const Shape& shape);
  void ChooseTile();
  void ChooseRowKernels();
  void AssignBuffers();
  void RunAlone(const OpContext& ctx, Range part) const;
  void RunInParts(const OpContext& ctx) const;

  std::vector<Step> steps_;
  std::vector<Repeated> broadcasts_;
  int64_t size_ = 0;
  int64_t grain_ = 0;  // In elements if `alone_`, else in tiles.
  int64_t flops_ = 0, output_element_bytes_ = 0, widest_bytes_ = 0;
  bool alone_ = false;  // One kernel straight from the inputs to the output needs no tiles.
  Stores stores_ = Stores::kCached;

  // The output's axes, innermost first, with neighbours merged where every input treats them alike.
  // A tile has all of those before `cut_`, which make `inner_` elements, and `step_` indices of it.
  std::array<int64_t, kMaxRank> dims_{};
  int rank_ = 0, cut_ = 0, buffers_ = 0;
  int64_t inner_ = 0, step_ = 0, tiles_along_cut_ = 0, tiles_ = 0, buffer_bytes_ = 0;
};

}  // namespace doppio::elementwise
