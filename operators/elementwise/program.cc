#include "operators/elementwise/program.h"

#include <algorithm>
#include <bit>

#include "core/threads/thread_state.h"
#include "doppio/detail/buffer.h"
#include "kernels/common/grains.h"
#include "kernels/transpose/strided_copy.h"

namespace doppio::elementwise {
namespace {

using Kind = Term::Kind;

// A few buffers of this size, with the inputs passing through, fit in the first-level cache.
constexpr int64_t kTileBytes = 4 << 10;
// Below this, writing a row out is faster than treating it alone.
constexpr int64_t kShortestRow = 24;
// The loops that kernels::CopyRuns has.
constexpr int kMaxTileRank = 3;

inline const std::byte* InputData(const OpContext& ctx, const Term& term, int64_t first) {
  if (term.kind == Kind::kNone) return nullptr;
  const int64_t offset = term.kind == Kind::kInput ? first * term.element_bytes : 0;
  return ctx.Input(term.index).bytes().data() + offset;
}

}  // namespace

void Program::Clear() {
  steps_.clear();
  broadcasts_.clear();
  flops_ = 0;
  widest_bytes_ = 1;
}

Term Program::Broadcast(int input, DType dtype, AxisSet axes) {
  const auto bytes = static_cast<uint8_t>(SizeOf(dtype));
  broadcasts_.push_back({.input = input, .element_bytes = bytes, .axes = axes});
  return {Kind::kBroadcast, dtype, bytes, static_cast<int>(broadcasts_.size()) - 1};
}

Term Program::AddStep(kernels::ElementKernel kernel, DType result,
                      const std::array<Term, 3>& operands,
                      const kernels::Coefficients& coefficients, int flops,
                      cpu::Subnormals subnormals) {
  const auto index = static_cast<int>(steps_.size());
  const auto bytes = static_cast<uint8_t>(SizeOf(result));
  for (const Term& operand : operands) {
    if (operand.kind == Kind::kResult) steps_[operand.index].last_reader = index;
    widest_bytes_ = std::max<int64_t>({widest_bytes_, operand.element_bytes, bytes});
  }
  steps_.push_back({kernel, operands, coefficients, subnormals});
  flops_ += flops;
  output_element_bytes_ = bytes;
  return {Kind::kResult, result, bytes, index};
}

void Program::OfferRows(kernels::ElementKernel by_rows) {
  Step& step = steps_.back();
  if (broadcasts_.back().axes != 0) {
    step.by_rows = by_rows;
    return;
  }
  // One value for all makes the output a single row.
  step.kernel = by_rows;
  step.coefficients.integer = INT64_MAX;
  step.operands[1].kind = Kind::kSingle;
  step.operands[1].index = broadcasts_.back().input;
  broadcasts_.pop_back();
}

void Program::Finish(const InferContext& ctx, const Shape& shape) {
  size_ = shape.size();
  ctx.SetFlops(static_cast<double>(size_) * static_cast<double>(flops_));
  stores_ = StoresFor(ctx.OutputType(0).bytes());
  alone_ = size_ == 0 || (steps_.size() == 1 && broadcasts_.empty() && stores_ == Stores::kCached);
  // In groups of 64 elements, so that threads do not share cache lines.
  const int64_t bytes = (std::ssize(steps_) + 2) * widest_bytes_;
  grain_ = 64 * std::min(GrainForCopying(64 * bytes), GrainForFlops(64 * flops_));
  if (alone_) return;
  MergeAxes(shape);
  ChooseTile();
  ChooseRowKernels();
  AssignBuffers();
  grain_ = DivideUp(grain_, inner_ * step_);
}

void Program::MergeAxes(const Shape& shape) {
  std::array<int, kMaxRank> axis_of_dim{};
  rank_ = 0;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    const auto alike = [&](const Repeated& input) {
      return (input.axes >> axis & 1) == (input.axes >> axis_of_dim[rank_ - 1] & 1);
    };
    if (rank_ > 0 && std::all_of(broadcasts_.begin(), broadcasts_.end(), alike)) {
      dims_[rank_ - 1] *= shape[axis];
    } else {
      axis_of_dim[rank_] = axis;
      dims_[rank_++] = shape[axis];
    }
  }
  if (rank_ == 0) dims_[rank_++] = 1;
  for (Repeated& input : broadcasts_) {
    int64_t stride = input.element_bytes;
    for (int i = 0; i < rank_; ++i) {
      if ((input.axes >> axis_of_dim[i] & 1) == 0) continue;
      input.strides[i] = stride;
      stride *= dims_[i];
    }
  }
}

void Program::ChooseTile() {
  const int64_t most = kTileBytes / widest_bytes_;
  inner_ = 1;
  for (cut_ = 0; cut_ + 1 < std::min(rank_, kMaxTileRank) && inner_ * dims_[cut_] <= most; ++cut_) {
    inner_ *= dims_[cut_];
  }
  step_ = most / inner_;
  if (step_ > 16) step_ -= step_ % 16;  // Tiles then begin on whole vectors.
  step_ = std::min(step_, dims_[cut_]);
  tiles_along_cut_ = DivideUp(dims_[cut_], step_);
  tiles_ = tiles_along_cut_;
  for (int i = cut_ + 1; i < rank_; ++i) tiles_ *= dims_[i];
  buffer_bytes_ = RoundUp(inner_ * step_ * widest_bytes_, 64);
  for (Repeated& input : broadcasts_) {
    const auto end = input.strides.begin() + cut_ + (step_ > 1 ? 1 : 0);
    input.read_in_place = std::find(input.strides.begin(), end, 0) == end;
  }
}

void Program::ChooseRowKernels() {
  if (cut_ > 1 || dims_[0] < kShortestRow) return;
  for (Step& step : steps_) {
    if (step.by_rows == nullptr) continue;
    Repeated& input = broadcasts_[step.operands[1].index];
    if (input.strides[0] != 0) continue;
    const bool same_for_all_rows = cut_ == 0 || input.strides[1] == 0;
    step.kernel = step.by_rows;
    step.coefficients.integer = same_for_all_rows ? INT64_MAX : dims_[0];
    input.read_in_place = true;
  }
}

// The broadcast inputs have the first buffers. A result has its own until its last reader has run,
// and few are alive at once.
void Program::AssignBuffers() {
  const auto first = static_cast<int>(broadcasts_.size());
  buffers_ = first;
  uint64_t taken = 0;
  for (int i = 0; i < std::ssize(steps_); ++i) {
    const int free = std::countr_one(taken);
    taken |= uint64_t{1} << free;
    steps_[i].buffer = first + free;
    buffers_ = std::max(buffers_, first + free + 1);
    for (const Term& operand : steps_[i].operands) {
      if (operand.kind != Kind::kResult || steps_[operand.index].last_reader != i) continue;
      taken &= ~(uint64_t{1} << (steps_[operand.index].buffer - first));
    }
  }
}

// One thread's walk over consecutive tiles.
class Program::Tiles {
 public:
  Tiles(const Program& program, const OpContext& ctx)
      : program_(program), ctx_(ctx), buffers_(program.buffers_ * program.buffer_bytes_) {
    for (size_t i = 0; i < program.broadcasts_.size(); ++i) written_[i].source = nullptr;
  }

  void Run(Range tiles) {
    const Program& p = program_;
    std::array<int64_t, kMaxRank> index{};
    int64_t first = 0;
    if (tiles.begin > 0) {
      int64_t line = tiles.begin / p.tiles_along_cut_;
      index[p.cut_] = tiles.begin % p.tiles_along_cut_ * p.step_;
      first = (line * p.dims_[p.cut_] + index[p.cut_]) * p.inner_;
      for (int i = p.cut_ + 1; i < p.rank_; line /= p.dims_[i++]) index[i] = line % p.dims_[i];
    }
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const int64_t length = std::min(p.step_, p.dims_[p.cut_] - index[p.cut_]);
      for (int i = 0; i < std::ssize(p.broadcasts_); ++i) Prepare(i, index, length);
      Compute(first, length * p.inner_);
      first += length * p.inner_;
      index[p.cut_] += length;
      for (int i = p.cut_; i + 1 < p.rank_ && index[i] == p.dims_[i]; ++index[++i]) index[i] = 0;
    }
    kernels::FinishCopies(p.stores_);
  }

 private:
  // Where a broadcast input's tile is, and what it was made from.
  struct Written {
    const std::byte *tile, *source;
    int64_t length;
  };

  std::byte* BufferAt(int i) const { return buffers_.data() + i * program_.buffer_bytes_; }

  void Prepare(int i, const std::array<int64_t, kMaxRank>& index, int64_t length) {
    const Program& p = program_;
    const Repeated& input = p.broadcasts_[i];
    const std::byte* source = ctx_.Input(input.input).bytes().data();
    for (int dim = p.cut_; dim < p.rank_; ++dim) source += index[dim] * input.strides[dim];
    Written& written = written_[i];
    if (source == written.source && length <= written.length) return;
    written = {input.read_in_place ? source : BufferAt(i), source, length};
    if (input.read_in_place) return;

    kernels::CopyLoops loops{input.element_bytes};
    kernels::CopyAxis* const axes[kMaxTileRank] = {&loops.columns, &loops.rows, &loops.planes};
    int64_t stride = input.element_bytes;
    for (int dim = 0, used = 0; dim <= p.cut_; ++dim) {
      const int64_t size = dim == p.cut_ ? length : p.dims_[dim];
      if (used == 0 && input.strides[dim] != 0) {
        loops.bytes *= size;
      } else {
        *axes[used++] = {size, input.strides[dim], stride};
      }
      stride *= size;
    }
    kernels::CopyRuns(loops, source, BufferAt(i));
  }

  const std::byte* Locate(const Term& term, int64_t first) const {
    if (term.kind == Kind::kResult) return BufferAt(program_.steps_[term.index].buffer);
    if (term.kind == Kind::kBroadcast) return written_[term.index].tile;
    return InputData(ctx_, term, first);
  }

  void Compute(int64_t first, int64_t size) const {
    const Program& p = program_;
    std::byte* const output = ctx_.OutputBytes(0).data() + first * p.output_element_bytes_;
    const bool streams = p.stores_ == Stores::kStreaming;
    const Step* const last = &p.steps_.back();
    cpu::FloatMode& mode = *internal::CurrentThread()->float_mode;
    for (const Step& step : p.steps_) {
      mode.Use(step.subnormals);
      const auto& [a, b, c] = step.operands;
      step.kernel(Locate(a, first), Locate(b, first), Locate(c, first),
                  &step == last && !streams ? output : BufferAt(step.buffer), size,
                  step.coefficients);
    }
    if (streams) {
      kernels::CopyRuns({size * p.output_element_bytes_}, BufferAt(last->buffer), output,
                        p.stores_);
    }
  }

  const Program& program_;
  const OpContext& ctx_;
  Scratch<std::byte> buffers_;
  Written written_[kMaxBroadcasts];
};

inline void Program::RunAlone(const OpContext& ctx, Range part) const {
  const Step& step = steps_.front();
  // An operator that keeps subnormals has been started in that mode.
  if (step.subnormals == cpu::Subnormals::kFlush) {
    internal::CurrentThread()->float_mode->Use(step.subnormals);
  }
  const auto& [a, b, c] = step.operands;
  step.kernel(InputData(ctx, a, part.begin), InputData(ctx, b, part.begin),
              InputData(ctx, c, part.begin),
              ctx.OutputBytes(0).data() + part.begin * output_element_bytes_, part.size(),
              step.coefficients);
}

void Program::RunInParts(const OpContext& ctx) const {
  if (alone_) {
    ctx.ParallelFor(size_, grain_, [&](Range part) { RunAlone(ctx, part); });
  } else {
    ctx.ParallelFor(tiles_, grain_, [&](Range tiles) { Tiles(*this, ctx).Run(tiles); });
  }
}

void Program::Run(const OpContext& ctx) const {
  if (alone_ && size_ > 0 && size_ <= grain_) {
    RunAlone(ctx, {0, size_});
  } else {
    RunInParts(ctx);
  }
}

}  // namespace doppio::elementwise
