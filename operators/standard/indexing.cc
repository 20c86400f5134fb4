// Gathering and scattering by coordinates.

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

#include "doppio/operator.h"
#include "kernels/common/grains.h"
#include "kernels/common/short_copy.h"
#include "kernels/common/wrapping_sum.h"
#include "operators/shape/strided_copy.h"

namespace doppio {
namespace {

int64_t Position(int64_t index, int64_t size) {
  DOPPIO_CHECK(index >= -size && index < size, "the index ", index,
               " is out of range for an axis of size ", size);
  return index < 0 ? index + size : index;
}

// The two ways in which indices (input 1) name slices of the data (input 0). Each has:
//   Chosen       the shape of all those slices together
//   SliceSize    the elements of one
//   Locate       the offsets in the data, in elements, of some of them

// Each index replaces one coordinate of its own position.
struct ByElements {
  int64_t axis = 0;

  Shape Chosen(const Shape& data, const Shape& indices) const {
    const int along = data.Axis(axis);
    bool fits = indices.rank() == data.rank();
    for (int i = 0; fits && i < data.rank(); ++i) fits = i == along || indices[i] <= data[i];
    DOPPIO_CHECK(fits, "the indices ", indices, " do not fit the data ", data);
    return indices;
  }
  int64_t SliceSize(const Shape&, const Shape&) const { return 1; }
  void Locate(const Shape& data, const Tensor& indices, Range part, int64_t* offsets) const {
    const int along = data.Axis(axis);
    const Shape strides = StridesOf(data);
    const int64_t* const given = indices.values<int64_t>().data();
    const int64_t width = indices.shape().back(), step = along == data.rank() - 1 ? 0 : 1;
    for (int64_t i = part.begin; i < part.end;) {
      int64_t base = 0, rest = i;
      for (int a = data.rank() - 1; a >= 0; rest /= indices.dim(a--)) {
        if (a != along) base += rest % indices.dim(a) * strides[a];
      }
      for (const int64_t end = std::min(part.end, (i / width + 1) * width); i < end; ++i) {
        *offsets++ = base + Position(given[i], data[along]) * strides[along];
        base += step;
      }
    }
  }
};

// The indices' last axis holds leading coordinates, after those of the batch.
struct ByCoordinates {
  int64_t batch_dims = 0;

  Shape Chosen(const Shape& data, const Shape& indices) const {
    const bool fits = batch_dims >= 0 && batch_dims < indices.rank() &&
                      indices.back() <= data.rank() - batch_dims &&
                      std::equal(data.begin(), data.begin() + batch_dims, indices.begin());
    DOPPIO_CHECK(fits, "the indices ", indices, " do not fit the data ", data, " with ", batch_dims,
                 " batch dimensions");
    Shape shape = indices.Slice(0, indices.rank() - 1);
    shape.Append(data.dims().subspan(static_cast<size_t>(batch_dims + indices.back())));
    return shape;
  }
  int64_t SliceSize(const Shape& data, const Shape& indices) const {
    return data.ProductFrom(static_cast<int>(batch_dims + indices.back()));
  }
  void Locate(const Shape& data, const Tensor& indices, Range part, int64_t* offsets) const {
    const auto first = static_cast<int>(batch_dims),
               count = static_cast<int>(indices.shape().back());
    const int64_t per_batch = indices.shape().Product(first, indices.rank() - 1);
    const int64_t slice = SliceSize(data, indices.shape());
    const int64_t* given = indices.values<int64_t>().data() + part.begin * count;
    for (int64_t i = part.begin; i < part.end; ++i) {
      int64_t offset = first == 0 ? 0 : i / per_batch;
      for (int a = first; a < first + count; ++a) {
        offset = offset * data[a] + Position(*given++, data[a]);
      }
      *offsets++ = offset * slice;
    }
  }
};

// Calls `visit(i, offset)` for the slices of `part`, in order.
template <class Addressing, class F>
void ForEachSlice(const OpContext& ctx, const Addressing& addressing, Range part, const F& visit) {
  constexpr int64_t kBatch = 256;
  std::array<int64_t, kBatch> offsets;
  for (int64_t first = part.begin; first < part.end; first += kBatch) {
    const Range some{first, std::min(first + kBatch, part.end)};
    addressing.Locate(ctx.InputShape(0), ctx.Input(1), some, offsets.data());
    for (int64_t i = 0; i < some.size(); ++i) visit(first + i, offsets[i]);
  }
}

template <class Addressing>
struct Gathering : Addressing {
  void Infer(InferContext& ctx) const {
    ctx.SetOutput(0, ctx.InputType(0).dtype, this->Chosen(ctx.InputShape(0), ctx.InputShape(1)));
    ctx.SetBytes(static_cast<double>(2 * ctx.OutputType(0).bytes() + ctx.InputType(1).bytes()));
  }
  void Run(OpContext& ctx) const {
    const std::span<std::byte> y = ctx.OutputBytes(0);
    if (y.empty()) return;
    const std::byte* const data = ctx.Input(0).bytes().data();
    const auto element = static_cast<int64_t>(SizeOf(ctx.InputType(0).dtype));
    const int64_t bytes = this->SliceSize(ctx.InputShape(0), ctx.InputShape(1)) * element;
    ctx.ParallelFor(std::ssize(y) / bytes, GrainForBytes(2 * bytes + 32), [&](Range part) {
      ForEachSlice(ctx, *this, part, [&](int64_t i, int64_t offset) {
        ShortCopy(data + offset * element, bytes, y.data() + i * bytes);
      });
    });
  }
};

enum class Update : uint8_t { kReplace, kAdd, kMultiply, kMax, kMin };

template <class T>
void Combine(Update update, const T* x, int64_t size, T* y) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (update == Update::kAdd) {
    for (int64_t i = 0; i < size; ++i) y[i] = WrappingSum(y[i], x[i]);
  } else if (update == Update::kMultiply) {
    for (int64_t i = 0; i < size; ++i) {
      y[i] = static_cast<T>(static_cast<Wrapping>(y[i]) * static_cast<Wrapping>(x[i]));
    }
  } else {
    for (int64_t i = 0; i < size; ++i) {
      const bool wins = update == Update::kMax ? x[i] > y[i] : x[i] < y[i];
      if (wins || std::isnan(static_cast<double>(x[i]))) y[i] = x[i];
    }
  }
}

template <class Addressing>
struct Scattering : Addressing {
  Update reduction = Update::kReplace;

  void Infer(InferContext& ctx) const {
    const TensorType &data = ctx.InputType(0), &updates = ctx.InputType(2);
    const TensorType wanted{data.dtype, this->Chosen(data.shape, ctx.InputShape(1))};
    DOPPIO_CHECK(updates.dtype == wanted.dtype && updates.shape == wanted.shape,
                 "the updates must be ", wanted, " but are ", updates);
    ctx.SetOutput(0, data.dtype, data.shape);
  }
  // On one thread, since indices may repeat.
  void Run(OpContext& ctx) const {
    const std::span<std::byte> y = ctx.OutputBytes(0);
    std::ranges::copy(ctx.Input(0).bytes(), y.begin());
    const Tensor& updates = ctx.Input(2);
    if (updates.size() == 0) return;
    const int64_t size = this->SliceSize(ctx.InputShape(0), ctx.InputShape(1));
    const Range all{0, updates.size() / size};
    if (reduction == Update::kReplace) {
      const auto element = static_cast<int64_t>(SizeOf(updates.dtype()));
      const std::byte* const from = updates.bytes().data();
      return ForEachSlice(ctx, *this, all, [&](int64_t i, int64_t offset) {
        ShortCopy(from + i * size * element, size * element, y.data() + offset * element);
      });
    }
    Dispatch<float, double, int32_t, int64_t>(updates.dtype(), [&]<class T>(T) {
      const T* const from = updates.values<T>().data();
      T* const to = ctx.Output<T>(0).data();
      ForEachSlice(ctx, *this, all, [&](int64_t i, int64_t offset) {
        Combine(reduction, from + i * size, size, to + offset);
      });
    });
  }
};

template <class Op>
void DeclareIndexing(const Declaration<Op>& op) {
  constexpr bool kByElements = std::is_base_of_v<ByElements, Op>;
  op.Doc("Negative indices count from the end.")
      .Traits(kNative)
      .Input("data", types::kNumeric, "A tensor of rank 1 or more.")
      .Input("indices", types::kInt64,
             kByElements ? "Of data's rank. Each replaces one coordinate of its own position."
                         : "Along its last axis, the leading coordinates of a slice of data.");
  if constexpr (kByElements) op.Arg("axis", &ByElements::axis, "The axis of that coordinate.");
}

template <class Op>
void DeclareScatter(const Declaration<Op>& op) {
  op.Doc("Where indices repeat, the updates are applied in order.")
      .With(DeclareIndexing<Op>)
      .ChoiceArg("reduction", &Op::reduction, {"none", "add", "mul", "max", "min"},
                 "How an update meets the old value, for float, double, int32 and int64.")
      .Input("updates", types::kNumeric, "Of the type and shape that gathering would give.")
      .Output("output", "The data with the updates.");
}

DOPPIO_OPERATOR_AS(GatherElements, Gathering<ByElements>{})
    .Doc("Takes single elements along an axis, as torch.gather does.")
    .With(DeclareIndexing<Gathering<ByElements>>)
    .Output("output", "Of the indices' shape.");

DOPPIO_OPERATOR_AS(GatherND, Gathering<ByCoordinates>{})
    .Doc("Takes slices of a tensor by their coordinates.")
    .With(DeclareIndexing<Gathering<ByCoordinates>>)
    .Arg("batch_dims", &ByCoordinates::batch_dims,
         "How many first axes the data and the indices share. Coordinates begin after them.")
    .Output("output", "The indices' other axes, followed by those of a slice.");

DOPPIO_OPERATOR_AS(ScatterElements, Scattering<ByElements>{})
    .Doc("Updates the elements that GatherElements would take.")
    .With(DeclareScatter<Scattering<ByElements>>);

DOPPIO_OPERATOR_AS(ScatterND, Scattering<ByCoordinates>{})
    .Doc("Updates the slices that GatherND would take.")
    .With(DeclareScatter<Scattering<ByCoordinates>>);

}  // namespace
}  // namespace doppio
