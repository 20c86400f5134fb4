#include <algorithm>

#include "operators/collective/parcel.h"
#include "operators/collective/world.h"

// The operators that move tensors and leave their values alone. Those without Infer learn an
// output's quantization or shape from another rank.

namespace doppio::collective {
namespace {

using Kind = Transfer::Kind;

struct Broadcast : CollectiveOfList {
  int64_t root = 0;

  void Run(OpContext& ctx) const {
    const Turn world(ctx);
    const bool sends = world.Rank("root", root) == world->rank();
    const Purpose purpose{"Broadcast", "root", {&root, 1}, ctx.output_count(), false};
    for (int i = 0; i < ctx.output_count(); ++i) {
      const Tensor& x = ctx.Input(i + 1);
      const auto outbox = world->Outbox(world->Meet(ctx, purpose, sends ? ParcelBytes(x) : 0));
      if (sends) WriteParcel(ctx, x, outbox.data());
      ReadParcel(ctx, world->Carry(ctx, {Kind::kBroadcast, static_cast<int>(root)}).data(), i);
    }
  }
};

DOPPIO_OPERATOR(Broadcast)
    .AlsoNamed("MPIBroadcast")
    .Doc("Gives every rank the root's tensors, with their quantization.")
    .Arg("root", &Broadcast::root, "The rank that sends.")
    .With(DeclareWorldInput<Broadcast>)
    .Inputs("X", types::kTensor, "Each has the same dtype and shape on all ranks.")
    .Outputs("Y", "The root's X, one for each.")
    .AllowInPlace("X", "Y");

void CheckHasRows(const TensorType& x) {
  DOPPIO_CHECK(x.rank() > 0, "X must have a first axis but is a scalar");
  DOPPIO_CHECK(x.quantization.axis() != 0,
               "X is quantized per channel along axis 0, whose scales would have to move too");
}

// Reads output 0 from one equal piece of `pieces` for each rank. Strings leave gaps between them.
void ReadPieces(const OpContext& ctx, std::span<const std::byte> pieces, int ranks) {
  const int64_t elements = ctx.OutputType(0).size() / ranks;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    ReadValues(ctx, pieces.data() + rank * (std::ssize(pieces) / ranks), 0,
               {rank * elements, (rank + 1) * elements});
  }
}

// The output's size depends on the world's, which only a run knows.
struct Gather : Collective {
  bool flat = false;

  TensorType OutputType(const OpContext& ctx, int ranks) const {
    TensorType type = ctx.InputType(1);
    if (!flat) {
      CheckHasRows(type);
      type.shape[0] = CheckedMultiply(type.shape[0], ranks);
      if (type.rank() == 1) type.row_format = RowFormat::kUnknown;
      return type;
    }
    DOPPIO_CHECK(!type.quantization.per_channel(),
                 "X is quantized per channel, and a flat output has no channels; use MPIAllgather");
    for (int i = 2; i < ctx.input_count(); ++i) {
      const TensorType& other = ctx.InputType(i);
      DOPPIO_CHECK(other.dtype == type.dtype && other.size() == type.size() &&
                       other.quantization == type.quantization,
                   "its tensors must have one type and size, but are ", type, " and ", other);
    }
    return {type.dtype, {type.size() * (ctx.input_count() - 1) * ranks}, type.quantization};
  }

  void Run(OpContext& ctx) const {
    const Turn world(ctx);
    ctx.MakeOutput(0, OutputType(ctx, world->size()));
    const Range all{0, ctx.Input(1).size()};
    const int last = ctx.input_count() - 1;
    int64_t bytes = 0;
    for (int i = 1; i <= last; ++i) bytes += ValueBytes(ctx.Input(i), all);
    const Purpose purpose{.operation = flat ? "Allgather" : "MPIAllgather", .last_input = last};
    std::byte* to = world->Outbox(world->Meet(ctx, purpose, bytes)).data();
    for (int i = 1; i <= last; ++i) to = WriteValues(ctx, ctx.Input(i), all, to);
    ReadPieces(ctx, world->Carry(ctx, {Kind::kGather}), world->size());
  }
};

DOPPIO_OPERATOR_AS(Allgather, Gather{{}, true})
    .Doc("Gives every rank the tensors of all, in one flat list.")
    .With(DeclareWorldInput<Gather>)
    .Inputs("X", types::kTensor, "Of one type and size, and with the same shapes on all ranks.")
    .Output("Y", "A vector of the values, rank by rank and within that input by input.");

DOPPIO_OPERATOR_AS(MPIAllgather, Gather{})
    .Doc("Gives every rank the tensors of all, joined along the first axis.")
    .With(DeclareWorldInput<Gather>)
    .Input("X", types::kTensor, "Of the same type and shape on all ranks.")
    .Output("Y", "Each rank's X, in order of rank.");

struct AllToAll : Collective {
  void Infer(InferContext& ctx) const {
    TensorType type = ctx.InputType(1);
    CheckHasRows(type);
    if (type.rank() == 1) type.row_format = RowFormat::kUnknown;
    ctx.SetOutput(0, type);
  }
  void Run(OpContext& ctx) const {
    const Turn world(ctx);
    const Tensor& x = ctx.Input(1);
    const int ranks = world->size();
    DOPPIO_CHECK(x.dim(0) % ranks == 0, "the first dimension of X must be a multiple of the ",
                 ranks, " ranks but is ", x.dim(0));
    const auto part = [size = x.size() / ranks](int64_t i) {
      return Range{i * size, (i + 1) * size};
    };
    int64_t bytes = 0;
    for (int i = 0; i < ranks; ++i) bytes = std::max(bytes, ValueBytes(x, part(i)));
    bytes = world->Meet(ctx, {.operation = "AllToAll", .last_input = 1}, bytes);
    std::byte* const outbox = world->Outbox(bytes * ranks).data();
    for (int i = 0; i < ranks; ++i) WriteValues(ctx, x, part(i), outbox + i * bytes);
    ReadPieces(ctx, world->Carry(ctx, {Kind::kExchange}), ranks);
  }
};

DOPPIO_OPERATOR(AllToAll)
    .AlsoNamed("MPIAllToAll")
    .Doc("Cuts X along its first axis into an equal part for each rank, and swaps the parts.")
    .With(DeclareWorldInput<AllToAll>)
    .Input("X", types::kTensor, "Of the same type and shape on all ranks.")
    .Output("Y", "Of X's shape. Part i on rank j is part j of rank i's X.")
    .AllowInPlace("X", "Y")
    .Traits(kNative);

// The other rank and the tag come from two arguments, or from inputs 2 and 3.
struct Correspondent : Collective {
  int64_t peer = kAny, tag = kAny;
  bool raw_buffer = false;

  void Configure(Setup& setup) {
    Collective::Configure(setup);
    DOPPIO_CHECK(setup.spec().inputs.size() != 3,
                 "it takes the rank and the tag both as inputs, or neither");
  }
  static int64_t Choose(const OpContext& ctx, int input, int64_t argument) {
    if (input >= ctx.input_count()) return argument;
    const Tensor& given = ctx.Input(input);
    DOPPIO_CHECK(given.size() == 1, Quoted(ctx.InputName(input)), " must have one element but is ",
                 given.type());
    return given.dtype() == DType::kInt32 ? given.values<int32_t>()[0] : given.values<int64_t>()[0];
  }
  int64_t Tag(const OpContext& ctx, int64_t least) const {
    const int64_t chosen = Choose(ctx, 3, tag);
    DOPPIO_CHECK(chosen >= least && chosen <= INT32_MAX, "tag must be from ", least, " to ",
                 INT32_MAX, " but is ", chosen);
    return chosen;
  }
};

struct SendTensor : Correspondent {
  void Configure(Setup& setup) {
    Correspondent::Configure(setup);
    DOPPIO_CHECK(setup.spec().inputs.size() == 4 || (peer != kAny && tag != kAny),
                 "it needs dst and tag, as arguments or as inputs");
  }
  void Run(OpContext& ctx) const {
    const Turn world(ctx);
    const int destination = world.Rank("dst", Choose(ctx, 2, peer));
    Letter letter(ParcelBytes(ctx.Input(1)));
    WriteParcel(ctx, ctx.Input(1), letter.content().data());
    world->Send(ctx, destination, Tag(ctx, 0), std::move(letter));
  }
};

DOPPIO_OPERATOR(SendTensor)
    .AlsoNamed("MPISendTensor")
    .Doc("Sends a tensor to one rank. It does not wait for the matching ReceiveTensor, so two")
    .Doc("ranks may both send first.")
    .Arg("dst", &SendTensor::peer, "The rank that receives.")
    .Arg("tag", &SendTensor::tag, "A number from 0 by which the receiver can select it.")
    .IgnoredArg("raw_buffer")
    .With(DeclareWorldInput<SendTensor>)
    .Input("X", types::kTensor, "The tensor.")
    .OptionalInput("dst", types::kIndex, "One element, in the argument's place.")
    .OptionalInput("tag", types::kIndex, "Likewise.");

struct ReceiveTensor : Correspondent {
  void Run(OpContext& ctx) const {
    const Turn world(ctx);
    const int64_t wanted = Choose(ctx, 2, peer);
    Letter letter =
        world->Receive(ctx, wanted == kAny ? kAny : world.Rank("src", wanted), Tag(ctx, kAny));
    const Letter::Envelope& envelope = letter.envelope();
    const TensorType& sent = ReadParcel(ctx, letter.content().data(), 0);
    const TensorType& like = ctx.InputType(1);
    DOPPIO_CHECK(!raw_buffer || (sent.dtype == like.dtype && sent.shape == like.shape), "expected ",
                 like, " but rank ", envelope.source, " sent ", sent);
    for (int i = 1; i < ctx.output_count(); ++i) {
      ctx.MakeOutput(i, {DType::kInt32});
      ctx.Output<int32_t>(i)[0] = static_cast<int32_t>(i == 1 ? envelope.source : envelope.tag);
    }
  }
};

DOPPIO_OPERATOR(ReceiveTensor)
    .AlsoNamed("MPIReceiveTensor")
    .Doc("Waits for a tensor from SendTensor. Those from one rank arrive in the order of sending.")
    .Arg("src", &ReceiveTensor::peer, "The rank that sends, or -1 for any.")
    .Arg("tag", &ReceiveTensor::tag, "The sender's tag, or -1 for any.")
    .Arg("raw_buffer", &ReceiveTensor::raw_buffer,
         "The tensor must have the dtype and the shape of `like`. Otherwise it may have any.")
    .With(DeclareWorldInput<ReceiveTensor>)
    .Input("like", types::kTensor, "Its values are not read.")
    .OptionalInput("src", types::kIndex, "One element, in the argument's place.")
    .OptionalInput("tag", types::kIndex, "Likewise.")
    .Output("Y", "The tensor, with the sender's quantization.")
    .OptionalOutput("sender", "Its rank, as an int32 scalar.")
    .OptionalOutput("sent_tag", "The tag, likewise.")
    .AllowOverwrite();

}  // namespace
}  // namespace doppio::collective
