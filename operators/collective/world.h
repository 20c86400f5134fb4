#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <span>

#include "core/executor/peers.h"
#include "doppio/operator.h"

// What the operators need of a group of processes. All data passes through memory that the world
// owns: MPI cannot cancel a collective, so one that a failure cuts short must keep its buffers.

namespace doppio::collective {

// MPI counts in ints.
inline constexpr int64_t kMostBytes = INT32_MAX;
// For the source or the tag of a letter.
inline constexpr int64_t kAny = -1;

// What all ranks must have in common when they meet.
struct Purpose {
  const char* operation;
  const char* setting = nullptr;  // The name of `values`.
  std::span<const int64_t> values{};
  // The operator's inputs from 1 up to this one must have the same types everywhere.
  int last_input = 0;
  bool same_quantization = true;
};

// What happens to the outboxes, which have one size on all ranks.
struct Transfer {
  enum class Kind : uint8_t {
    kBroadcast,    // All get the root's.
    kGather,       // All get all, in order of rank.
    kExchange,     // Rank i gets the i-th of size() equal parts of each, in order of rank.
    kSum,          // All get the sum.
    kSumAtRoot,    // The root gets the sum.
    kSumInShares,  // Rank i gets shares[i] elements of the sum.
  };
  Kind kind;
  int root = 0;
  DType dtype = DType::kUint8;  // Sums take float, double, int32 and int64.
  std::span<const int64_t> shares{};
};

// A message from one rank to another.
struct Letter {
  struct Envelope {
    int64_t world = 0, source = 0, tag = 0;
  };

  explicit Letter(int64_t content_bytes);
  Envelope& envelope() { return *reinterpret_cast<Envelope*>(bytes.data()); }
  std::span<std::byte> content() { return bytes.span().subspan(sizeof(Envelope)); }

  Buffer<std::byte> bytes;
};

// Removes the first letter that fits `wanted`, whose source and tag may be kAny.
std::optional<Letter> TakeLetter(std::list<Letter>& letters, const Letter::Envelope& wanted);

// The functions that take a context wait for other ranks. They throw if one that they need has
// failed or finished, if the run is cancelled, and when the world's timeout has passed.
class World {
 public:
  World(int rank, int size) : rank_(rank), size_(size) {}
  virtual ~World() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Every collective starts here. Throws on all ranks unless their purposes are equal, and returns
  // the greatest of their votes.
  virtual int64_t Meet(const OpContext& ctx, const Purpose& purpose, int64_t vote) = 0;
  // With arbitrary contents. What the last transfer returned stays valid, unless it was a
  // broadcast.
  virtual std::span<std::byte> Outbox(int64_t bytes) = 0;
  // The result is good until the next transfer.
  virtual std::span<const std::byte> Carry(const OpContext& ctx, const Transfer& transfer) = 0;
  // A world of the same ranks, whose operators need no order with this one's.
  virtual std::shared_ptr<World> Clone(const OpContext& ctx) = 0;

  // Does not wait for the matching Receive, so two ranks may both send first.
  virtual void Send(const OpContext& ctx, int destination, int64_t tag, Letter letter) = 0;
  virtual Letter Receive(const OpContext& ctx, int64_t source, int64_t tag) = 0;

 private:
  friend class Turn;

  int rank_, size_;
  std::atomic<bool> in_use_{false};  // A turn's acquire pairs with the release of the one before.
};

// What a world's blob holds. It is null once the world has been destroyed.
using WorldHandle = std::shared_ptr<World>;

// One operator's sole use of the world in its input 0.
class Turn {
 public:
  explicit Turn(const OpContext& ctx);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { world_->in_use_.store(false, std::memory_order_release); }

  World& operator*() const { return *world_; }
  World* operator->() const { return world_.get(); }

  // Throws unless the world has that rank. `name` is the argument's.
  int Rank(const char* name, int64_t rank) const;

 private:
  WorldHandle world_;
};

// A world of this process alone.
WorldHandle NewLoneWorld();

// These two come from mpi/ or from without_mpi/. The first throws in a build without MPI.
void RequireMpi();
// A timeout of zero is none.
WorldHandle NewWorld(const OpContext& ctx, std::chrono::milliseconds timeout);

// The base of the family's operators.
struct Collective {
  void Configure(Setup&) { RequireMpi(); }
};

// One that has an output for each input after the world.
struct CollectiveOfList {
  void Configure(Setup& setup);
};

inline constexpr uint32_t kCollectiveTraits = kOrdered | internal::kHasPeers;

template <class Op>
void DeclareWorldInput(const Declaration<Op>& op) {
  op.Input("world", types::kObject, "From CreateCommonWorld.")
      .IgnoredArg("status_blob")
      .Traits(kCollectiveTraits);
}

// memcpy on the pool's threads, for all of `from`.
void CopyBytes(const OpContext& ctx, std::span<const std::byte> from, std::byte* to);

}  // namespace doppio::collective
