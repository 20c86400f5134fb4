// Running sums, products and sorting along axes.

#include <algorithm>
#include <bit>
#include <cmath>
#include <compare>
#include <type_traits>

#include "doppio/operator.h"
#include "kernels/common/wrapping_sum.h"
#include "operators/reduce/reduction.h"

namespace doppio {
namespace {

constexpr TypeSet kNumber = types::kFloat | types::kDouble | types::kIndex;

template <class F>
void DispatchNumber(DType dtype, const F& f) {
  Dispatch<float, double, int32_t, int64_t>(dtype, f);
}

// Calls `work(outer index, columns)` in parallel, on tiles that cover input 0 seen around the axis.
template <class F>
void ForEachSlab(const OpContext& ctx, const Extent& extent, const F& work) {
  ForEachTile(ctx, extent, 16, [&](int64_t first, int64_t count, int64_t column, int64_t width) {
    for (int64_t o = first; o < first + count; ++o) work(o, Range{column, column + width});
  });
}

struct CumSum {
  int64_t axis = 0;
  bool exclusive = false, reverse = false;

  void Infer(InferContext& ctx) const {
    const Shape& x = ctx.InputShape(0);
    ctx.State<Extent>() = ExtentOf(x, x.Axis(axis), x.Axis(axis) + 1);
    ctx.SetOutput(0, ctx.InputType(0).dtype, x);
  }
  void Run(OpContext& ctx) const {
    if (ctx.Input(0).size() == 0) return;
    const Extent& extent = ctx.State<Extent>();
    const int64_t step = reverse ? -extent.inner : extent.inner;
    DispatchNumber(ctx.InputType(0).dtype, [&]<class T>(T) {
      // Floats are added as doubles, so that long sums do not drift.
      using Sum = std::conditional_t<std::is_integral_v<T>, T, double>;
      const T* const x = ctx.Input<T>(0).data();
      T* const y = ctx.Output<T>(0).data();
      ForEachSlab(ctx, extent, [&](int64_t o, Range columns) {
        const Scratch<Sum> scratch(columns.size());
        Sum* const sums = scratch.data();
        std::fill_n(sums, columns.size(), Sum{0});
        int64_t at = (o * extent.n + (reverse ? extent.n - 1 : 0)) * extent.inner + columns.begin;
        for (int64_t i = 0; i < extent.n; ++i, at += step) {
          for (int64_t c = 0; c < columns.size(); ++c) {
            const Sum before = sums[c];
            sums[c] = WrappingSum(before, static_cast<Sum>(x[at + c]));
            y[at + c] = static_cast<T>(exclusive ? before : sums[c]);
          }
        }
      });
    });
  }
};

DOPPIO_OPERATOR(CumSum)
    .Doc("Gives the running sums along an axis. Integer sums wrap around.")
    .Traits(kNative)
    .Arg("axis", &CumSum::axis, "The axis.")
    .Arg("exclusive", &CumSum::exclusive, "Leaves each element out of its own sum.")
    .Arg("reverse", &CumSum::reverse, "Sums from the end of the axis.")
    .Input("X", kNumber, "A tensor that has that axis.")
    .Output("Y", "The sums, of X's shape.");

struct ReduceProd {
  int64_t axis = 0;

  void Infer(InferContext& ctx) const {
    Shape shape = ctx.InputShape(0);
    const int along = shape.Axis(axis);
    ctx.State<Extent>() = ExtentOf(shape, along, along + 1);
    shape[along] = 1;
    ctx.SetOutput(0, ctx.InputType(0).dtype, shape);
  }
  void Run(OpContext& ctx) const {
    const Extent& extent = ctx.State<Extent>();
    DispatchNumber(ctx.InputType(0).dtype, [&]<class T>(T) {
      using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
      std::ranges::fill(ctx.Output<T>(0), T{1});
      if (ctx.Input(0).size() == 0) return;
      ForEachSlab(ctx, extent, [&](int64_t o, Range columns) {
        const T* x = ctx.Input<T>(0).data() + o * extent.n * extent.inner;
        T* const y = ctx.Output<T>(0).data() + o * extent.inner;
        for (int64_t i = 0; i < extent.n; ++i, x += extent.inner) {
          for (int64_t c = columns.begin; c < columns.end; ++c) {
            y[c] = static_cast<T>(static_cast<Wrapping>(y[c]) * static_cast<Wrapping>(x[c]));
          }
        }
      });
    });
  }
};

DOPPIO_OPERATOR(ReduceProd)
    .Doc("Multiplies the values along an axis. No values give 1, and integers wrap around.")
    .Traits(kNative)
    .Arg("axis", &ReduceProd::axis, "The axis, which stays, with size 1.")
    .Input("X", kNumber, "A tensor that has that axis.")
    .Output("Y", "The products, of X's type.");

struct ArgSort {
  int64_t axis = -1;
  bool descending = false;

  void Infer(InferContext& ctx) const {
    Shape shape = ctx.InputShape(0);
    const int along = shape.Axis(axis);
    ctx.State<Extent>() = ExtentOf(shape, along, along + 1);
    if (ctx.input_count() > 1) {
      const std::span<const int64_t> k = ctx.InputValue(1).values<int64_t>();
      DOPPIO_CHECK(k.size() == 1 && k[0] >= 0 && k[0] <= shape[along],
                   "k must be one number from 0 to ", shape[along], " but is ", k);
      shape[along] = k[0];
    }
    ctx.SetOutput(0, DType::kInt64, shape);
  }
  void Run(OpContext& ctx) const {
    const std::span<int64_t> y = ctx.Output<int64_t>(0);
    if (y.empty()) return;
    const Extent& extent = ctx.State<Extent>();
    const int64_t n = extent.n, inner = extent.inner, lines = extent.outer * inner;
    const int64_t k = std::ssize(y) / lines;
    ctx.ParallelFor(lines, GrainForBytes(256 * n), [&](Range part) {
      const Scratch<Entry> scratch(n);
      Entry* const entries = scratch.data();
      for (int64_t line = part.begin; line < part.end; ++line) {
        const int64_t slab = line / inner, column = line % inner;
        DispatchNumber(ctx.InputType(0).dtype, [&]<class T>(T) {
          const T* const x = ctx.Input<T>(0).data() + slab * n * inner + column;
          for (int64_t i = 0; i < n; ++i) {
            const int64_t key = KeyOf(x[i * inner]);
            entries[i] = {descending ? ~key : key, i};
          }
        });
        std::nth_element(entries, entries + k - 1, entries + n);
        std::sort(entries, entries + k);
        for (int64_t i = 0; i < k; ++i) y[(slab * k + i) * inner + column] = entries[i].position;
      }
    });
  }

  struct Entry {
    int64_t key, position;
    auto operator<=>(const Entry&) const = default;
  };

  // An integer that sorts as the value does.
  template <class T>
  static int64_t KeyOf(T value) {
    if constexpr (std::is_integral_v<T>) {
      return value;
    } else {
      if (std::isnan(value)) return INT64_MAX;
      const auto magnitude = std::bit_cast<int64_t>(std::abs(static_cast<double>(value)));
      return value < 0 ? -magnitude : magnitude;
    }
  }
};

DOPPIO_OPERATOR(ArgSort)
    .Doc("Gives the positions along an axis in the order of their values. Equal values keep their")
    .Doc("order, and NaN is largest.")
    .Traits(kNative)
    .Arg("axis", &ArgSort::axis, "The axis to sort.")
    .Arg("descending", &ArgSort::descending, "Puts the largest first.")
    .Input("X", kNumber, "A tensor that has that axis.")
    .OptionalInput("k", types::kInt64, "One number: how many of the first positions to give.")
    .ShapeReads("k")
    .Output("indices", "The positions, as int64.");

}  // namespace
}  // namespace doppio
