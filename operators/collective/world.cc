#include "operators/collective/world.h"

#include <algorithm>
#include <cstring>

namespace doppio::collective {
namespace {

class LoneWorld final : public World {
 public:
  LoneWorld() : World(0, 1) {}

  int64_t Meet(const OpContext&, const Purpose&, int64_t vote) override { return vote; }
  std::span<std::byte> Outbox(int64_t bytes) override { return outbox_.Resize(bytes); }
  std::span<const std::byte> Carry(const OpContext&, const Transfer& transfer) override {
    std::swap(inbox_, outbox_);
    if (transfer.kind != Transfer::Kind::kSumInShares) return inbox_.span();
    return inbox_.span().first(static_cast<size_t>(transfer.shares[0]) * SizeOf(transfer.dtype));
  }
  WorldHandle Clone(const OpContext&) override { return NewLoneWorld(); }

  void Send(const OpContext&, int, int64_t tag, Letter letter) override {
    letter.envelope() = {.tag = tag};
    letters_.push_back(std::move(letter));
  }
  Letter Receive(const OpContext&, int64_t source, int64_t tag) override {
    std::optional<Letter> letter = TakeLetter(letters_, {.source = source, .tag = tag});
    DOPPIO_CHECK(letter, "no such tensor has been sent, and the world has no other rank");
    return std::move(*letter);
  }

 private:
  Buffer<std::byte> outbox_, inbox_;
  std::list<Letter> letters_;
};

}  // namespace

Letter::Letter(int64_t content_bytes) {
  constexpr auto kEnvelopeBytes = static_cast<int64_t>(sizeof(Envelope));
  DOPPIO_CHECK(content_bytes <= kMostBytes - kEnvelopeBytes,
               "a message must be under 2 GiB but has ", content_bytes, " bytes");
  bytes.Resize(kEnvelopeBytes + content_bytes);
}

std::optional<Letter> TakeLetter(std::list<Letter>& letters, const Letter::Envelope& wanted) {
  const auto found = std::ranges::find_if(letters, [&](Letter& letter) {
    const auto [world, source, tag] = letter.envelope();
    return world == wanted.world && (wanted.source == kAny || source == wanted.source) &&
           (wanted.tag == kAny || tag == wanted.tag);
  });
  if (found == letters.end()) return std::nullopt;
  Letter letter = std::move(*found);
  letters.erase(found);
  return letter;
}

Turn::Turn(const OpContext& ctx) {
  const Blob& blob = ctx.InputBlob(0);
  DOPPIO_CHECK(blob.Holds<WorldHandle>(), Quoted(ctx.InputName(0)),
               " must be a world from CreateCommonWorld but holds ", blob.Describe());
  world_ = blob.Get<WorldHandle>();
  DOPPIO_CHECK(world_, "the world ", Quoted(ctx.InputName(0)), " has been destroyed");
  DOPPIO_CHECK(!world_->in_use_.exchange(true, std::memory_order_acquire),
               "another run is using the world ", Quoted(ctx.InputName(0)),
               "; runs that overlap each need their own, from CloneCommonWorld");
}

int Turn::Rank(const char* name, int64_t rank) const {
  DOPPIO_CHECK(rank >= 0 && rank < world_->size(), name, " must be a rank from 0 to ",
               world_->size() - 1, " but is ", rank);
  return static_cast<int>(rank);
}

WorldHandle NewLoneWorld() { return std::make_shared<LoneWorld>(); }

void CollectiveOfList::Configure(Setup& setup) {
  RequireMpi();
  const OpSpec& spec = setup.spec();
  DOPPIO_CHECK(spec.outputs.size() == spec.inputs.size() - 1, "it needs an output for each of its ",
               spec.inputs.size() - 1, " tensors but has ", spec.outputs.size());
}

void CopyBytes(const OpContext& ctx, std::span<const std::byte> from, std::byte* to) {
  ctx.ParallelFor(std::ssize(from), GrainForBytes(2), [&](Range part) {
    std::memcpy(to + part.begin, from.data() + part.begin, static_cast<size_t>(part.size()));
  });
}

}  // namespace doppio::collective
