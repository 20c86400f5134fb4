#include <algorithm>
#include <type_traits>

#include "kernels/collective/kernels.h"
#include "kernels/fused_rowwise/decode_kernels.h"
#include "kernels/fused_rowwise/encode_kernels.h"
#include "operators/collective/world.h"

namespace doppio::collective {
namespace {

using Kind = Transfer::Kind;

// The type in which sums of T travel. MPI has no float16, and Open MPI's sums of narrow integers
// wrap or saturate depending on the CPU.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, Half>, float,
                                std::conditional_t<(sizeof(T) < 4), int32_t, T>>;

template <class T>
std::span<T> As(
    std::span<std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>> bytes) {
  return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
}

template <class T>
void Widen(std::span<const T> x, std::span<Wide<T>> y) {
  if constexpr (std::is_same_v<T, Half>) {
    kernels::WidenHalves(x, y);
  } else {
    std::copy(x.begin(), x.end(), y.begin());
  }
}

template <class T>
void Narrow(std::span<const Wide<T>> x, std::span<T> y) {
  if constexpr (std::is_same_v<T, Half>) {
    kernels::NarrowToHalves(x, y);
  } else if constexpr (std::is_same_v<T, Wide<T>>) {
    std::copy(x.begin(), x.end(), y.begin());
  } else {
    for (size_t i = 0; i < x.size(); ++i) y[i] = static_cast<T>(x[i]);
  }
}

template <class T>
void AddTo(std::span<const T> x, std::span<Wide<T>> sum) {
  if constexpr (std::is_same_v<T, Half>) {
    const Scratch<float> wide(std::ssize(x));
    Widen(x, wide.span());
    kernels::AddFloats(sum.data(), wide.data(), sum);
  } else if constexpr (std::is_same_v<T, float>) {
    kernels::AddFloats(sum.data(), x.data(), sum);
  } else if constexpr (std::is_same_v<T, double>) {
    for (size_t i = 0; i < x.size(); ++i) sum[i] += x[i];
  } else {
    for (size_t i = 0; i < x.size(); ++i) {
      sum[i] = static_cast<Wide<T>>(static_cast<uint64_t>(sum[i]) + static_cast<uint64_t>(x[i]));
    }
  }
}

// The steps of a sum that depend on the dtype, on a range of elements.
struct Summand {
  DType wide;
  void (*stage)(const Tensor& x, Range part, bool add, std::span<std::byte> outbox);
  void (*deliver)(std::span<const std::byte> sum, Range part, std::span<std::byte> y);
};

Summand SummandOf(DType dtype) {
  Summand summand{};
  DispatchNumeric(dtype, [&]<class T>(T) {
    summand.wide = DTypeOf<Wide<T>>();
    summand.stage = [](const Tensor& x, Range part, bool add, std::span<std::byte> outbox) {
      (add ? AddTo<T> : Widen<T>)(part.Of(As<const T>(x.bytes())), part.Of(As<Wide<T>>(outbox)));
    };
    summand.deliver = [](std::span<const std::byte> sum, Range part, std::span<std::byte> y) {
      Narrow<T>(part.Of(As<const Wide<T>>(sum)), part.Of(As<T>(y)));
    };
  });
  return summand;
}

// Sums the purpose's inputs over all ranks, and writes this rank's part of the result to the front
// of as many outputs. Returns the number of its elements.
int64_t Sum(const OpContext& ctx, World& world, const Purpose& purpose, Transfer transfer) {
  const int64_t grain = GrainForBytes(8);
  const Summand summand = SummandOf(ctx.InputType(1).dtype);
  const auto wide_bytes = static_cast<int64_t>(SizeOf(summand.wide));
  const int64_t size = ctx.Input(1).size();
  world.Meet(ctx, purpose, 0);
  const std::span<std::byte> outbox = world.Outbox(size * wide_bytes);
  ctx.ParallelFor(size, grain, [&](Range part) {
    for (int i = 1; i <= purpose.last_input; ++i) summand.stage(ctx.Input(i), part, i > 1, outbox);
  });
  transfer.dtype = summand.wide;
  const std::span<const std::byte> sum = world.Carry(ctx, transfer);
  const int64_t count = std::ssize(sum) / wide_bytes;
  ctx.ParallelFor(count, grain, [&](Range part) {
    for (int i = 0; i < purpose.last_input; ++i) summand.deliver(sum, part, ctx.OutputBytes(i));
  });
  return count;
}

// Types the outputs of the first `count` tensors.
void InferSums(const InferContext& ctx, int count) {
  const TensorType& first = ctx.InputType(1);
  for (int i = 0; i < count; ++i) {
    const TensorType& x = ctx.InputType(i + 1);
    DOPPIO_CHECK(x.row_format == RowFormat::kUnknown, Quoted(ctx.InputName(i + 1)),
                 " holds fused rows, whose bytes cannot be added; see CompressedAllreduce");
    DOPPIO_CHECK(x.dtype == first.dtype && x.size() == first.size(),
                 "its tensors must have one dtype and size, but are ", first, " and ", x);
    ctx.SetOutput(i, x);
  }
}

struct Allreduce : CollectiveOfList {
  void Infer(InferContext& ctx) const { InferSums(ctx, ctx.output_count()); }
  void Run(OpContext& ctx) const {
    Sum(ctx, *Turn(ctx), {.operation = "Allreduce", .last_input = ctx.output_count()},
        {Kind::kSum});
  }
};

DOPPIO_OPERATOR(Allreduce)
    .AlsoNamed("MPIAllreduce")
    .Doc("Gives every rank the sum over all ranks.")
    .Doc("Integers wrap, bools are joined by or, and float16 is added as float.")
    .With(DeclareWorldInput<Allreduce>)
    .IgnoredArg("gpu_direct")
    .Inputs("X", types::kNumeric, "Of one dtype and size, and with the same shapes on all ranks.")
    .Outputs("Y", "One for each X. Each is the sum over all ranks and all inputs.")
    .AllowInPlace("X", "Y");

struct Reduce : Collective {
  int64_t root = 0;

  void Infer(InferContext& ctx) const { InferSums(ctx, 1); }
  void Run(OpContext& ctx) const {
    const Turn world(ctx);
    Sum(ctx, *world, {"Reduce", "root", {&root, 1}, 1},
        {Kind::kSumAtRoot, world.Rank("root", root)});
    if (world->rank() != root) std::ranges::fill(ctx.OutputBytes(0), std::byte{0});
  }
};

DOPPIO_OPERATOR(Reduce)
    .AlsoNamed("MPIReduce")
    .Doc("Gives one rank the sum over all ranks, added as in Allreduce.")
    .Arg("root", &Reduce::root, "The rank that gets it.")
    .With(DeclareWorldInput<Reduce>)
    .Input("X", types::kNumeric, "Of the same dtype and shape on all ranks.")
    .Output("Y", "The sum on the root, and zeros on the others.")
    .AllowInPlace("X", "Y");

struct ReduceScatter : Collective {
  void Infer(InferContext& ctx) const {
    InferSums(ctx, 1);
    ctx.SetOutput(1, ctx.InputType(2));
  }
  void Run(OpContext& ctx) const {
    const Turn world(ctx);
    const std::span<const int32_t> counts = ctx.Input<int32_t>(2);
    const Scratch<int64_t> shares(std::ssize(counts));
    std::ranges::copy(counts, shares.data());
    DOPPIO_CHECK(std::ssize(counts) == world->size(), "counts must have one entry for each of the ",
                 world->size(), " ranks but has ", counts.size());
    int64_t total = 0;
    for (const int32_t count : counts) {
      DOPPIO_CHECK(count >= 0, "counts must not be negative but has ", count);
      total += count;
    }
    const Tensor& x = ctx.Input(1);
    DOPPIO_CHECK(total == x.size(), "counts must add up to the ", x.size(),
                 " elements of X but make ", total);
    const int64_t share = Sum(ctx, *world, {"ReduceScatter", "counts", shares.span(), 1},
                              {.kind = Kind::kSumInShares, .shares = shares.span()});
    const size_t done = static_cast<size_t>(share) * SizeOf(x.dtype());
    std::byte* const y = ctx.OutputBytes(0).data();
    if (y != x.bytes().data()) CopyBytes(ctx, x.bytes().subspan(done), y + done);
    if (ctx.output_count() == 1) return;
    const std::span<int32_t> same_counts = ctx.Output<int32_t>(1);
    if (same_counts.data() != counts.data()) std::ranges::copy(counts, same_counts.begin());
  }
};

DOPPIO_OPERATOR(ReduceScatter)
    .AlsoNamed("MPIReduceScatter")
    .Doc("Gives each rank its share of the sum over all ranks, added as in Allreduce.")
    .With(DeclareWorldInput<ReduceScatter>)
    .Input("X", types::kNumeric, "Of the same dtype and shape on all ranks.")
    .Input("counts", types::kInt32, "The elements in each rank's share, the same on all ranks.")
    .Output("Y", "X, with the rank's share of the sum in place of its first elements.")
    .OptionalOutput("same_counts", "A copy of counts.")
    .AllowInPlace("X", "Y")
    .AllowInPlace("counts", "same_counts");

}  // namespace
}  // namespace doppio::collective
