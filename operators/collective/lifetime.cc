#include "operators/collective/world.h"

namespace doppio::collective {
namespace {

// With Infer, even an empty one, the operators that read the object have their types before a run.
struct ObjectMaker : Collective {
  void Infer(InferContext&) const {}
};

template <class T>
void SetObject(const OpContext& ctx, T object) {
  Blob blob;
  blob.Emplace<T>(std::move(object));
  ctx.SetOutput(0, blob);
}

struct FileStoreHandlerCreate : ObjectMaker {
  struct Store {};

  void Run(OpContext& ctx) const { SetObject(ctx, Store()); }
};

DOPPIO_OPERATOR(FileStoreHandlerCreate)
    .Doc("Stands in for Gloo's rendezvous. It touches no file, since MPI connects the ranks.")
    .IgnoredArg("path")
    .IgnoredArg("prefix")
    .Output("store", "A placeholder for CreateCommonWorld.")
    .Traits(kMakesOutputs);

struct CreateCommonWorld : ObjectMaker {
  static constexpr int64_t kDefaultTimeoutMs = 300'000;

  std::optional<int64_t> size, rank;
  int64_t timeout_ms = -1;

  void Validate() const {
    DOPPIO_CHECK(timeout_ms >= -1 && timeout_ms <= INT32_MAX, "timeout_ms must be from -1 to ",
                 INT32_MAX, " but is ", timeout_ms);
  }
  void Run(OpContext& ctx) const {
    WorldHandle world =
        NewWorld(ctx, std::chrono::milliseconds(timeout_ms < 0 ? kDefaultTimeoutMs : timeout_ms));
    DOPPIO_CHECK(!size || *size == world->size(), "it expects ", *size, " ranks but there are ",
                 world->size(), "; start it with `mpirun -n ", *size, "`");
    DOPPIO_CHECK(!rank || *rank == world->rank(), "it expects to be rank ", *rank, " but is rank ",
                 world->rank());
    SetObject(ctx, std::move(world));
  }
};

DOPPIO_OPERATOR(CreateCommonWorld)
    .AlsoNamed("MPICreateCommonWorld")
    .Doc("Makes a world of all ranks, for the other operators of this family.")
    .Doc("They need a build with DOPPIO_MPI. Without mpirun, the world has one rank.")
    .Arg("size", &CreateCommonWorld::size, "If given, it must be the number of ranks.")
    .Arg("rank", &CreateCommonWorld::rank, "If given, it must be this process's rank.")
    .Arg("timeout_ms", &CreateCommonWorld::timeout_ms,
         "The longest wait for other ranks. -1 is five minutes, and 0 is no limit.")
    .IgnoredArg("sync")
    .IgnoredArg("transport")
    .IgnoredArg("interface")
    .IgnoredArg("mpi_rendezvous")
    .IgnoredArg("status_blob")
    .OptionalInput("store", types::kObject, "From FileStoreHandlerCreate; it has no effect.")
    .Output("world", "The world.")
    .Traits(kCollectiveTraits | kMakesOutputs);

struct CloneCommonWorld : ObjectMaker {
  void Run(OpContext& ctx) const { SetObject(ctx, Turn(ctx)->Clone(ctx)); }
};

DOPPIO_OPERATOR(CloneCommonWorld)
    .Doc("Makes another world of the same ranks. Nets that run at the same time each need one.")
    .With(DeclareWorldInput<CloneCommonWorld>)
    .IgnoredArg("sync")
    .Output("clone", "The new world, with the same timeout.")
    .Traits(kMakesOutputs);

struct DestroyCommonWorld : ObjectMaker {
  void Run(OpContext& ctx) const {
    const Turn world(ctx);
    SetObject(ctx, WorldHandle());
  }
};

DOPPIO_OPERATOR(DestroyCommonWorld)
    .Doc("Lets go of a world. Its buffers are freed when no other blob holds it.")
    .With(DeclareWorldInput<DestroyCommonWorld>)
    .Output("destroyed", "Usually the same blob. Using it is an error.")
    .AllowInPlace("world", "destroyed")
    .Traits(kMakesOutputs);

struct Barrier : Collective {
  void Run(OpContext& ctx) const { Turn(ctx)->Meet(ctx, {"Barrier"}, 0); }
};

DOPPIO_OPERATOR(Barrier)
    .AlsoNamed("MPIBarrier")
    .Doc("Waits until every rank has run all operators before it.")
    .With(DeclareWorldInput<Barrier>)
    .Traits(kSideEffects);

}  // namespace
}  // namespace doppio::collective
