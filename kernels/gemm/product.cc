#include "kernels/gemm/product.h"

#include <algorithm>

namespace doppio {
namespace {

using kernels::Destination;
using kernels::Rows;

// The sizes are in floats, and were tuned on benchmarks/gemm_vs_onednn.cc and on ResNet-50.
// A block of A and two pieces of panels, the current and the upcoming, stay in the L2 cache.
constexpr int64_t kBlockDepth = 512;
constexpr int64_t kBlockRows = 240;
// Weights of this size stay in the L2 cache as a whole, so low blocks of A, which fit L1, cost
// no extra traffic.
constexpr int64_t kResidentWeights = 64 << 10;
constexpr int64_t kLowBlockRows = 48;
// Up to this many multiply-adds, blocks, threads and prefetching cost more than they bring.
constexpr int64_t kSmallProduct = 64 << 10;

// The size of the fewest equal pieces of at most `most` that cover `size`.
int64_t EvenPiece(int64_t size, int64_t most) {
  return size <= most ? size : DivideUp(size, DivideUp(size, most));
}

// The rows of a block. If each thread can have enough of them, it gets as many blocks as the
// others. Then the same rows stay with one core from layer to layer, and only the weights are
// shared.
int64_t BlockRows(int64_t rows, int64_t weights, int64_t threads) {
  const bool resident = weights <= kResidentWeights;
  const int64_t most = resident ? kLowBlockRows : kBlockRows;
  if (threads > 1 && rows >= threads * (resident ? 16 : 64)) {
    return EvenPiece(DivideUp(rows, threads), most);
  }
  return resident ? most : EvenPiece(rows, most);
}

// The width of the panels that a single row takes in pairs. With 16 lanes, one saturates the cache.
int64_t PairWidth() {
  const kernels::PanelLimits limits = kernels::GetPanelLimits();
  return limits.lanes < 16 ? limits.lanes * limits.vectors : 0;
}

// A product cut into tasks: one for each block of rows and, within that, each panel of each group.
class BlockedProduct {
 public:
  BlockedProduct(const Rows& a, const PackedView& b, const Destination& to, int64_t a_group_stride,
                 int threads)
      : a_(a),
        b_(b),
        to_(to),
        a_group_stride_(a_group_stride),
        panel_count_(b.groups * b.panels.count()),
        pair_width_(a.count == 1 && b.groups == 1 ? PairWidth() : 0),
        block_rows_(BlockRows(a.count, b.size(), threads)),
        block_length_(EvenPiece(a.run_length, kBlockDepth)),
        block_runs_(
            EvenPiece(std::ssize(a.runs), std::max<int64_t>(1, kBlockDepth / a.run_length))) {}

  void Run(const WorkContext& ctx) const {
    // Under a few rows, loading the weights takes longer than multiplying them.
    const int64_t rows = std::clamp<int64_t>(a_.count, 4, std::max<int64_t>(4, block_rows_));
    const int64_t grain = GrainForFlops(2 * rows * b_.depth * b_.panels[0].width);
    ctx.ParallelFor(DivideUp(a_.count, block_rows_) * panel_count_, grain, [&](Range tasks) {
      for (int64_t block = tasks.begin / panel_count_; block * panel_count_ < tasks.end; ++block) {
        const int64_t first = block * panel_count_;
        RunBlock(block * block_rows_, {std::max<int64_t>(tasks.begin - first, 0),
                                       std::min(tasks.end - first, panel_count_)});
      }
    });
  }

 private:
  void RunBlock(int64_t row, Range panels) const {
    Rows a = a_;
    a.count = std::min(block_rows_, a_.count - row);
    if (a.starts != nullptr) a.starts += row;
    const float* data = a.starts != nullptr ? a_.data : a_[row];
    const int64_t runs = std::ssize(a_.runs);
    for (int64_t run = 0; run < runs; run += block_runs_) {
      a.runs = a_.runs.subspan(run, std::min(block_runs_, runs - run));
      for (int64_t k = 0; k < a_.run_length; k += block_length_) {
        a.data = data + k;
        a.run_length = std::min(block_length_, a_.run_length - k);
        RunPiece(a, row, run * a_.run_length + k, panels);
      }
    }
  }

  // Multiplies `a` with the rows of the panels from `k` on, adding to what earlier pieces gave.
  void RunPiece(const Rows& a, int64_t row, int64_t k, Range panels) const {
    const int64_t depth = a.depth();
    const bool last = k + depth == b_.depth;
    for (int64_t i = panels.begin; i < panels.end; ++i) {
      const auto [group, panel] = Locate(i);
      kernels::PanelProduct p{
          .a = a,
          .b = b_.ValuesOf(group, panel) + k * panel.width,
          .bias = k == 0 ? b_.BiasOf(group, panel) : nullptr,
          .width = panel.width,
          .columns = panel.columns,
          .to = to_.At(row, group * b_.panels.columns() + panel.first),
      };
      if (panel.width == pair_width_ && i + 1 < panels.end) {
        if (const Panel second = b_.panels[i + 1]; second.width == pair_width_) {
          p.next_panel = panel.width * b_.depth;
          p.width += second.width;
          p.columns += second.columns;
          ++i;
        }
      }
      p.a.data += group * a_group_stride_;
      if (k > 0) p.to.addend = p.to.y, p.to.addend_stride = p.to.stride;
      if (!last) p.to.bounds = {};
      if (i + 1 < panels.end) {
        p.upcoming = Piece(i + 1, k, depth);
      } else if (!last) {
        p.upcoming = Piece(panels.begin, k + depth, depth);
      } else {
        p.upcoming = Piece(i + 1 < panel_count_ ? i + 1 : 0, 0, depth);
      }
      kernels::MultiplyPanel(p);
    }
  }

  std::pair<int64_t, Panel> Locate(int64_t i) const {
    const int64_t group = b_.groups == 1 ? 0 : i / b_.panels.count();
    return {group, b_.panels[i - group * b_.panels.count()]};
  }

  std::span<const float> Piece(int64_t i, int64_t k, int64_t depth) const {
    const auto [group, panel] = Locate(i);
    return {b_.ValuesOf(group, panel) + k * panel.width,
            static_cast<size_t>(std::min(depth, b_.depth - k) * panel.width)};
  }

  const Rows& a_;
  const PackedView& b_;
  const Destination& to_;
  const int64_t a_group_stride_, panel_count_;
  const int64_t pair_width_;  // 0 for no pairs.
  const int64_t block_rows_, block_length_, block_runs_;
};

}  // namespace

void Multiply(const WorkContext& ctx, const Rows& a, const PackedView& b, const Destination& to,
              int64_t a_group_stride) {
  if (a.count == 0 || b.panels.count() == 0) return;
  const int64_t size = b.size();
  const bool small = std::max(size, a.count) <= kSmallProduct && size * a.count <= kSmallProduct &&
                     b.depth <= kBlockDepth && b.groups == 1;
  if (!small && b.depth > 0)
    return BlockedProduct(a, b, to, a_group_stride, ctx.threads()).Run(ctx);
  for (int64_t i = 0; i < b.panels.count(); ++i) {
    const Panel panel = b.panels[i];
    kernels::MultiplyPanel({a, b.ValuesOf(0, panel), b.BiasOf(0, panel), panel.width, panel.columns,
                            to.At(0, panel.first)});
  }
}

void MultiplyDense(const WorkContext& ctx, const float* a, int64_t rows, bool transposed,
                   const PackedView& b, const Destination& to) {
  const int64_t depth = b.depth;
  if (!transposed || rows <= 1 || depth <= 1) return Multiply(ctx, {a, rows, depth, depth}, b, to);
  const Scratch<float> by_row(rows * depth);
  kernels::Transpose(a, rows, depth, depth, rows, by_row.data(), depth);
  Multiply(ctx, {by_row.data(), rows, depth, depth}, b, to);
}

}  // namespace doppio
