#include "operators/reduce/reduction.h"

#include "doppio/detail/buffer.h"

namespace doppio {
namespace {

// A piece of a long axis has this many values, or this many rows if that is more.
constexpr int64_t kPieceValues = 8192;
constexpr int64_t kPieceRows = 65;

// The reduction that joins partial results.
Reduction Joining(Reduction reduction) {
  return reduction == Reduction::kMax || reduction == Reduction::kMin ? reduction : Reduction::kSum;
}

// A reducer, and the one that joins its results.
class TileReducer {
 public:
  TileReducer(DType dtype, Reduction reduction)
      : reduce_(kernels::ReducerFor(dtype, reduction)), dtype_(dtype), reduction_(reduction) {}

  // As a kernels::Reducer. Many narrow rows are first reduced as fewer and wider ones.
  void operator()(const std::byte* x, const Extent& extent, int64_t columns, std::byte* y) const {
    const auto [outer, n, inner] = extent;
    if (inner == 1 || inner >= kJoined || n < 8 * kJoined) return reduce_(x, extent, columns, y);
    const kernels::Reducer join = kernels::ReducerFor(dtype_, Joining(reduction_));
    const int64_t row_bytes = inner * static_cast<int64_t>(SizeOf(dtype_)), rest = n % kJoined;
    alignas(64) std::byte rows[(kJoined + 1) * kJoined * sizeof(int64_t)];
    for (int64_t o = 0; o < outer; ++o, x += n * row_bytes, y += row_bytes) {
      reduce_(x, {1, n / kJoined, kJoined * inner}, kJoined * inner, rows);
      if (rest > 0) {
        reduce_(x + (n - rest) * row_bytes, {1, rest, inner}, inner, rows + kJoined * row_bytes);
      }
      join(rows, {1, kJoined + (rest > 0 ? 1 : 0), inner}, inner, y);
    }
  }

 private:
  static constexpr int64_t kJoined = 16;  // Rows that make whole vectors, on every target.

  kernels::Reducer reduce_;
  DType dtype_;
  Reduction reduction_;
};

}  // namespace

Shape ReducedShape(const Shape& x, std::span<const int64_t> axes, bool keep_dims, uint32_t& bits) {
  bits = axes.empty() ? (1U << x.rank()) - 1 : 0;
  for (const int64_t axis : axes) bits |= 1U << x.Axis(axis);
  Shape y;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool reduced = (bits >> axis & 1U) != 0;
    if (!reduced || keep_dims) y.Append(reduced ? 1 : x[axis]);
  }
  return y;
}

void ReduceExtent(const WorkContext& ctx, DType dtype, Reduction reduction, const std::byte* x,
                  const Extent& extent, std::byte* y) {
  const TileReducer reduce(dtype, reduction);
  const auto element = static_cast<int64_t>(SizeOf(dtype));
  const int64_t n = extent.n, inner = extent.inner;
  if (n <= 2 * kPieceRows || n * inner <= 2 * kPieceValues) {
    ForEachTile(ctx, extent, element, [&](int64_t o, int64_t count, int64_t column, int64_t width) {
      reduce(x + (o * n * inner + column) * element, {count, n, inner}, width,
             y + (o * inner + column) * element);
    });
    return;
  }

  const int64_t rows = std::max(kPieceRows, kPieceValues / inner);
  const int64_t pieces = DivideUp(n, rows);
  const Scratch<std::byte> partial(extent.outer * pieces * inner * element);
  ForEachTile(ctx, {extent.outer * pieces, rows, inner}, element,
              [&](int64_t first, int64_t count, int64_t column, int64_t width) {
                for (int64_t piece = first; piece < first + count; ++piece) {
                  const int64_t row = piece % pieces * rows;
                  reduce(x + ((piece / pieces * n + row) * inner + column) * element,
                         {1, std::min(rows, n - row), inner}, width,
                         partial.data() + (piece * inner + column) * element);
                }
              });
  ReduceExtent(ctx, dtype, Joining(reduction), partial.data(), {extent.outer, pieces, inner}, y);
}

void ReduceAxes(const WorkContext& ctx, DType dtype, Reduction reduction, const std::byte* x,
                const Shape& shape, uint32_t axes, std::byte* y) {
  // One pass takes the longest run of neighbouring axes, which leaves the least for the next.
  int first = 0, last = 0, runs = 0;
  int64_t longest = 1;
  for (int begin = 0, end = 0; begin < shape.rank(); begin = ++end) {
    while (end < shape.rank() && ((axes >> end & 1U) != 0 || shape[end] == 1)) ++end;
    const int64_t n = shape.Product(begin, end);
    if (n > 1) ++runs;
    if (n > longest) {
      first = begin;
      last = end;
      longest = n;
    }
  }
  const Extent extent = ExtentOf(shape, first, last);
  if (runs <= 1) return ReduceExtent(ctx, dtype, reduction, x, extent, y);

  const Scratch<std::byte> partial(extent.outer * extent.inner *
                                   static_cast<int64_t>(SizeOf(dtype)));
  ReduceExtent(ctx, dtype, reduction, x, extent, partial.data());
  Shape rest = shape;
  for (int axis = first; axis < last; ++axis) rest[axis] = 1;
  ReduceAxes(ctx, dtype, Joining(reduction), partial.data(), rest, axes, y);
}

}  // namespace doppio
