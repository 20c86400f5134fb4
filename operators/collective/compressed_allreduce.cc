#include <algorithm>

#include "core/base/mix.h"
#include "kernels/collective/kernels.h"
#include "operators/collective/world.h"
#include "operators/fused_rowwise/codec.h"
#include "operators/fused_rowwise/random_header.h"

// X is read as a matrix, and each rank owns an equal share of its rows. A rank sends each other one
// the codes of that one's share; the owner adds what it gets to its own floats, encodes the sum
// once, and sends it to all. So (ranks - 1) / ranks of the encoded matrix leaves a rank twice, and
// no value is rounded more than twice, whereas a ring would round it at every hop.

namespace doppio::collective {
namespace {

// A row's header then adds 4% to 2-bit codes. Shorter rows would have hardly narrower ranges.
constexpr int64_t kWidestRow = 1024;
// Rows that are summed together in the first-level cache. Each block has noise of its own.
constexpr int64_t kBlockRows = 4;

class CompressedSum {
 public:
  CompressedSum(const OpContext& ctx, World& world, int bits)
      : ctx_(ctx),
        world_(world),
        x_(ctx.Input<float>(1)),
        share_rows_(DivideUp(std::ssize(x_), kWidestRow * world.size())),
        codec_{RowFormat::kRandom, bits, DivideUp(std::ssize(x_), share_rows_ * world.size())},
        // Hosts may give all ranks one seed and one stream.
        key_(Mix(ctx.RandomKey(), static_cast<uint64_t>(world.rank()))) {}

  void Run() const {
    EncodeOthersShares(Outbox(share_rows_ * world_.size()));
    const std::span<const uint8_t> terms = Carry(Transfer::Kind::kExchange);
    SumOwnShare(terms, Outbox(share_rows_));
    Decode(Carry(Transfer::Kind::kGather));
  }

 private:
  std::span<uint8_t> Outbox(int64_t rows) const {
    const std::span<std::byte> bytes = world_.Outbox(rows * codec_.row_bytes());
    return {reinterpret_cast<uint8_t*>(bytes.data()), bytes.size()};
  }
  std::span<const uint8_t> Carry(Transfer::Kind kind) const {
    const std::span<const std::byte> bytes = world_.Carry(ctx_, {kind});
    return {reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  }

  Range InShare(int64_t rank, Range rows) const {
    return {rank * share_rows_ + rows.begin, rank * share_rows_ + rows.end};
  }

  // Calls `body(rows, first, second)` for the blocks of a share, with two blocks of scratch.
  template <class F>
  void ForBlocks(const F& body) const {
    const int64_t grain = GrainForBytes(kBlockRows * kWidestRow * 4);
    ctx_.ParallelFor(DivideUp(share_rows_, kBlockRows), grain, [&](Range blocks) {
      const Scratch<float> first(kBlockRows * codec_.width), second(kBlockRows * codec_.width);
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        const Range rows{block * kBlockRows, std::min((block + 1) * kBlockRows, share_rows_)};
        const Range room{0, rows.size() * codec_.width};
        body(rows, room.Of(first.span()), room.Of(second.span()));
      }
    });
  }

  // Rows of X. Past its end the last element repeats, which widens no row's range.
  std::span<const float> Rows(Range rows, std::span<float> spare) const {
    if (rows.end * codec_.width <= std::ssize(x_)) return rows.Of(x_, codec_.width);
    const auto rest =
        x_.subspan(std::min(static_cast<size_t>(rows.begin * codec_.width), x_.size()));
    std::fill(std::ranges::copy(rest, spare.begin()).out, spare.end(), x_.back());
    return spare;
  }

  void Encode(std::span<const float> values, int64_t first_row, std::span<uint8_t> codes) const {
    try {
      EncodeRows(codec_, {true, Mix(key_, static_cast<uint64_t>(first_row))}, values, codes);
    } catch (const Error&) {  // Its row numbers would mean nothing to the user.
      const int64_t first = first_row * codec_.width;
      Fail("X, its sum and their ranges must be finite, but are not within elements ", first,
           " to ", std::min<int64_t>(first + std::ssize(values), std::ssize(x_)) - 1);
    }
  }

  void EncodeOthersShares(std::span<uint8_t> codes) const {
    ForBlocks([&](Range block, std::span<float> spare, std::span<float>) {
      for (int rank = 0; rank < world_.size(); ++rank) {
        if (rank == world_.rank()) continue;
        const Range rows = InShare(rank, block);
        Encode(Rows(rows, spare), rows.begin, rows.Of(codes, codec_.row_bytes()));
      }
    });
  }

  void SumOwnShare(std::span<const uint8_t> terms, std::span<uint8_t> codes) const {
    ForBlocks([&](Range block, std::span<float> sum, std::span<float> term) {
      const Range own = InShare(world_.rank(), block);
      std::span<const float> so_far = Rows(own, sum);
      for (int rank = 0; rank < world_.size(); ++rank) {
        if (rank == world_.rank()) continue;
        DecodeRows(codec_, InShare(rank, block).Of(terms, codec_.row_bytes()), term);
        kernels::AddFloats(so_far.data(), term.data(), sum);
        so_far = sum;
      }
      Encode(so_far, own.begin, block.Of(codes, codec_.row_bytes()));
    });
  }

  // The owner too takes its share from the codes, so that all ranks have the same result.
  void Decode(std::span<const uint8_t> codes) const {
    const std::span<float> y = ctx_.Output<float>(0);
    const Range whole{0, std::ssize(y) / codec_.width};
    DecodeRows(codec_, whole.Of(codes, codec_.row_bytes()), whole.Of(y, codec_.width), &ctx_);
    const std::span<float> rest = y.subspan(static_cast<size_t>(whole.end * codec_.width));
    if (rest.empty()) return;
    const Scratch<float> last(codec_.width);
    DecodeRows(codec_, Range{whole.end, whole.end + 1}.Of(codes, codec_.row_bytes()), last.span());
    std::copy_n(last.data(), rest.size(), rest.begin());
  }

  const OpContext& ctx_;
  World& world_;
  std::span<const float> x_;
  int64_t share_rows_;
  RowCodec codec_;
  uint64_t key_;
};

struct CompressedAllreduce : Collective {
  int64_t bitwidth = 8;

  void Validate() const {
    DOPPIO_CHECK(IsRandomBitWidth(bitwidth), "bitwidth must be 1, 2, 4 or 8 but is ", bitwidth);
  }
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, ctx.InputType(1)); }
  void Run(OpContext& ctx) const {
    const Turn world(ctx);
    world->Meet(ctx, {"CompressedAllreduce", "bitwidth", {&bitwidth, 1}, 1}, 0);
    if (ctx.Input(1).size() > 0) CompressedSum(ctx, *world, static_cast<int>(bitwidth)).Run();
  }
};

DOPPIO_OPERATOR(CompressedAllreduce)
    .Doc("Gives every rank the same unbiased estimate of the sum over all ranks.")
    .Doc("Values travel as randomly quantized rows of up to 1024, with independent noise on each")
    .Doc("rank and in each run. A rank sends less than twice the compressed size of X.")
    .Arg("bitwidth", &CompressedAllreduce::bitwidth, "Bits per value: 1, 2, 4 or 8.")
    .Input("world", types::kObject, "From CreateCommonWorld.")
    .Input("X", types::kFloat, "Finite values, of the same shape on all ranks.")
    .Output("Y", "The estimate.")
    .AllowInPlace("X", "Y")
    .Traits(kCollectiveTraits | kRandom | kNative);

}  // namespace
}  // namespace doppio::collective
