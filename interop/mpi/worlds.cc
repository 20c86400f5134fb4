#include <algorithm>
#include <bit>
#include <cstring>

#include "core/base/mix.h"
#include "doppio/mpi_session.h"
#include "interop/mpi/check.h"
#include "interop/mpi/job.h"
#include "operators/collective/launcher.h"

namespace doppio::collective {
namespace {

using Kind = Transfer::Kind;

std::mutex session_mutex;  // Guards the next.
std::weak_ptr<Job> session_job;

std::shared_ptr<Job> SessionJob() {
  const std::lock_guard lock(session_mutex);
  return session_job.lock();
}

uint64_t Fingerprint(const OpContext& ctx, const Purpose& purpose) {
  uint64_t hash = 0;
  const auto add = [&](auto value) { hash = Mix(hash, static_cast<uint64_t>(value)); };
  for (const char letter : std::string_view(purpose.operation)) add(letter);
  for (const int64_t value : purpose.values) add(value);
  for (int i = 1; i <= purpose.last_input; ++i) {
    const TensorType& type = ctx.InputType(i);
    add(type.dtype);
    add(type.rank());
    for (const int64_t dim : type.shape) add(dim);
    if (!purpose.same_quantization || !type.quantization) continue;
    add(type.quantization.axis());
    for (const float scale : type.quantization.scales()) add(std::bit_cast<uint32_t>(scale));
    for (const int32_t zero_point : type.quantization.zero_points()) add(zero_point);
  }
  return hash;
}

std::string Describe(const OpContext& ctx, const Purpose& purpose) {
  std::string text = purpose.operation;
  for (int i = 1; i <= purpose.last_input; ++i) {
    text += Text(i == 1 ? " of " : ", ", ctx.InputType(i));
  }
  if (purpose.setting == nullptr) return text;
  return Text(text, " with ", purpose.setting, ' ',
              purpose.values.size() == 1 ? Text(purpose.values[0]) : Text(purpose.values));
}

MPI_Datatype DatatypeOf(DType dtype) {
  if (dtype == DType::kFloat) return MPI_FLOAT;
  if (dtype == DType::kDouble) return MPI_DOUBLE;
  if (dtype == DType::kInt32) return MPI_INT32_T;
  return dtype == DType::kInt64 ? MPI_INT64_T : MPI_BYTE;
}

class MpiWorld final : public World {
 public:
  MpiWorld(std::shared_ptr<Job> job, int64_t id, std::chrono::milliseconds timeout)
      : World(job->rank(), job->size()), job_(std::move(job)), id_(id), timeout_(timeout) {}
  ~MpiWorld() override {
    if (id_ != Job::kFirstChannel) job_->Release(id_);
  }

  int64_t Meet(const OpContext& ctx, const Purpose& purpose, int64_t vote) override {
    Channel& channel = job_->ChannelOf(id_);
    // The greatest of a number and of its complement tell whether all ranks have the same.
    const auto fingerprint = static_cast<int64_t>(Fingerprint(ctx, purpose));
    std::ranges::copy(std::initializer_list<int64_t>{fingerprint, ~fingerprint, vote},
                      channel.votes);
    Complete(ctx, channel, [&] { return channel.StartMeeting(); });
    if (channel.votes[0] != ~channel.votes[1]) FailForDisagreement(ctx, purpose, fingerprint);
    return channel.votes[2];
  }

  std::span<std::byte> Outbox(int64_t bytes) override {
    DOPPIO_CHECK(bytes <= kMostBytes, "what a rank contributes must be under 2 GiB but has ", bytes,
                 " bytes");
    return job_->ChannelOf(id_).outbox.Resize(bytes);
  }

  std::span<const std::byte> Carry(const OpContext& ctx, const Transfer& transfer) override {
    Channel& channel = job_->ChannelOf(id_);
    const std::span<std::byte> result =
        transfer.kind == Kind::kBroadcast
            ? channel.outbox.span()
            : channel.inbox.Resize(ResultBytes(transfer, std::ssize(channel.outbox.span())));
    std::ranges::transform(transfer.shares,
                           channel.shares.Resize(std::ssize(transfer.shares)).begin(),
                           [](int64_t share) { return static_cast<int>(share); });
    if (!channel.outbox.span().empty()) {
      Complete(ctx, channel, [&] { return Start(transfer, channel); });
    }
    return result;
  }

  WorldHandle Clone(const OpContext& ctx) override {
    Meet(ctx, {id_ == Job::kFirstChannel ? "CreateCommonWorld" : "CloneCommonWorld"}, 0);
    Channel& channel = job_->ChannelOf(id_);
    // The duplicate inherits MPI_ERRORS_RETURN.
    Complete(ctx, channel, [&] {
      return MPI_Comm_idup(channel.communicator, &channel.duplicate, &channel.request);
    });
    const auto id = static_cast<int64_t>(
        Mix(static_cast<uint64_t>(id_), static_cast<uint64_t>(channel.calls)) >> 2);
    job_->Open(id, channel.duplicate);
    return std::make_shared<MpiWorld>(job_, id, timeout_);
  }

  void Send(const OpContext& ctx, int destination, int64_t tag, Letter letter) override {
    letter.envelope() = {.world = id_, .tag = tag};
    job_->Send({ctx, timeout_}, destination, std::move(letter));
  }
  Letter Receive(const OpContext& ctx, int64_t source, int64_t tag) override {
    return job_->Receive({ctx, timeout_}, {id_, source, tag});
  }

 private:
  template <class F>
  void Complete(const OpContext& ctx, Channel& channel, const F& start) const {
    job_->Complete(channel, {ctx, timeout_}, std::cref(start));  // A reference is not allocated.
  }

  int64_t ResultBytes(const Transfer& transfer, int64_t outbox_bytes) const {
    if (transfer.kind == Kind::kGather) return outbox_bytes * size();
    if (transfer.kind == Kind::kSumAtRoot && transfer.root != rank()) return 0;
    if (transfer.kind != Kind::kSumInShares) return outbox_bytes;
    return transfer.shares[static_cast<size_t>(rank())] *
           static_cast<int64_t>(SizeOf(transfer.dtype));
  }

  int Start(const Transfer& transfer, Channel& channel) const {
    std::byte* const out = channel.outbox.data();
    std::byte* const in = channel.inbox.data();
    const auto count = static_cast<int>(channel.outbox.span().size() / SizeOf(transfer.dtype));
    MPI_Datatype type = DatatypeOf(transfer.dtype);
    MPI_Comm all = channel.communicator;
    MPI_Request* const request = &channel.request;
    switch (transfer.kind) {
      case Kind::kBroadcast:
        return MPI_Ibcast(out, count, type, transfer.root, all, request);
      case Kind::kGather:
        return MPI_Iallgather(out, count, type, in, count, type, all, request);
      case Kind::kExchange:
        return MPI_Ialltoall(out, count / size(), type, in, count / size(), type, all, request);
      case Kind::kSum:
        return MPI_Iallreduce(out, in, count, type, MPI_SUM, all, request);
      case Kind::kSumAtRoot:
        return MPI_Ireduce(out, in, count, type, MPI_SUM, transfer.root, all, request);
      case Kind::kSumInShares:
        break;
    }
    return MPI_Ireduce_scatter(out, in, channel.shares.data(), type, MPI_SUM, all, request);
  }

  // All ranks come here together, and compare notes for the message.
  [[noreturn]] void FailForDisagreement(const OpContext& ctx, const Purpose& purpose,
                                        int64_t fingerprint) {
    struct Note {
      int64_t fingerprint;
      char text[248];
    };
    Note own{fingerprint, {}};
    Describe(ctx, purpose).copy(own.text, sizeof own.text - 1);
    std::memcpy(Outbox(sizeof own).data(), &own, sizeof own);
    const auto* const notes = reinterpret_cast<const Note*>(Carry(ctx, {Kind::kGather}).data());
    const Note* const other = std::find_if(notes + 1, notes + size() - 1, [&](const Note& note) {
      return note.fingerprint != notes->fingerprint;
    });
    Fail("the ranks disagree: rank 0 runs ", notes->text, ", but rank ", other - notes, " runs ",
         other->text);
  }

  std::shared_ptr<Job> job_;
  int64_t id_;
  std::chrono::milliseconds timeout_;
};

void CheckThreadLevel() {
  int initialised = 0, finalised = 0, level = 0;
  Check(MPI_Initialized(&initialised));
  Check(MPI_Finalized(&finalised));
  DOPPIO_CHECK(initialised != 0 && finalised == 0,
               "an MpiSession must come between MPI_Init_thread and MPI_Finalize");
  Check(MPI_Query_thread(&level));
  DOPPIO_CHECK(level >= MPI_THREAD_SERIALIZED,
               "Doppio needs MPI_THREAD_SERIALIZED or more, but MPI was initialised with ",
               level == MPI_THREAD_FUNNELED ? "MPI_THREAD_FUNNELED" : "MPI_THREAD_SINGLE");
}

}  // namespace

void RequireMpi() {}

WorldHandle NewWorld(const OpContext& ctx, std::chrono::milliseconds timeout) {
  std::shared_ptr<Job> job = SessionJob();
  if (job == nullptr) {
    DOPPIO_CHECK(!StartedAsRank(),
                 "this process was started as an MPI rank, but has no doppio::MpiSession");
    return NewLoneWorld();
  }
  static std::mutex first_channel;
  const std::lock_guard lock(first_channel);
  return MpiWorld(std::move(job), Job::kFirstChannel, timeout).Clone(ctx);
}

}  // namespace doppio::collective

namespace doppio {

MpiSession::MpiSession(MPI_Comm communicator) {
  collective::CheckThreadLevel();
  DOPPIO_CHECK(communicator != MPI_COMM_NULL, "expected a communicator but got MPI_COMM_NULL");
  const std::lock_guard lock(collective::session_mutex);
  DOPPIO_CHECK(collective::session_job.expired(), "this process already has an MpiSession");
  collective::session_job = job_ = std::make_shared<collective::Job>(communicator);
  internal::SetPeerAlarm([](std::string_view reason) {
    if (const auto job = collective::SessionJob()) job->Stop(reason);
  });
}

MpiSession::~MpiSession() {
  try {
    job_->Finish();
  } catch (const std::exception&) {
    // MPI itself has failed, and the host's next call of it will say so.
  }
  const std::lock_guard lock(collective::session_mutex);
  collective::session_job.reset();
}

int MpiSession::rank() const { return job_->rank(); }
int MpiSession::size() const { return job_->size(); }
void MpiSession::Recover() { job_->Recover(); }

}  // namespace doppio
