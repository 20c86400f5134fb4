#include <cmath>
#include <cstdio>
#include <future>
#include <random>
#include <thread>

#include "doppio/detail/random_tensor.h"
#include "tests/mpi/ranks.h"

// How runs on several ranks are ordered, overlap and fail.

namespace doppio {
namespace {

using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

class ManyRanksTest : public RanksTest {
 protected:
  void SetUp() override {
    if (size == 1) GTEST_SKIP() << "it needs mpirun";
  }
  // A product that is worth a thread of its own.
  OpSpec Work(const char* input, const char* output) {
    workspace.Feed("w", RandomTensor({DType::kFloat, {256, 256}}, -1, 1));
    return {"MatMul", {input, "w"}, {output}};
  }

  const OpSpec allreduce{"Allreduce", {"world", "x"}, {"y"}};
};

TEST(LoneProcessTest, NeverInitialisesMpi) {
  if (session) GTEST_SKIP() << "it needs to be started alone";
  Workspace().RunOperatorOnce({"CreateCommonWorld", {}, {"world"}});
  int initialised = 0;
  MPI_Initialized(&initialised);
  EXPECT_EQ(initialised, 0);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "MPI_Init_thread",
                      ErrorOf([] { const MpiSession early(MPI_COMM_WORLD); }));
}

// The sums have one shape, so only their order keeps them apart. On each rank, another one is ready
// last.
TEST_F(ManyRanksTest, CollectivesKeepListOrderAlsoInNestedNets) {
  workspace.Feed("yes", Tensor::From<bool>({true}, {}));
  NetSpec spec{.ops = {Work("w", "slow")}};
  for (int i = 0; i < 4; ++i) {
    const std::string name = Text("x", i);
    Feed(name.c_str(), {static_cast<float>(i)});
    OpSpec sum{"Allreduce", {"world", name}, {Text("y", i)}};
    if (i % 2 == 1) sum = {"If", {"yes"}, {}, {Argument::Net("then_net", {.ops = {sum}})}};
    if (i == rank) sum.control_inputs = {"slow"};
    spec.ops.push_back(sum);
  }
  const Net net(spec);
  for (int run = 0; run < 5; ++run) {
    net.Run(workspace);
    for (int i = 0; i < 4; ++i) Expect(Text("y", i).c_str(), {ranks * static_cast<float>(i)});
  }
}

// The other ranks join the collective only when rank 0 has done the work that is listed after it.
TEST_F(ManyRanksTest, WorkGoesOnWhileACollectiveWaits) {
  struct Flag final : Observer {
    void OnStep(const StepEvent& event) override {
      if (event.origins[0].type == "MatMul") std::fclose(std::fopen(path.c_str(), "w"));
    }
    std::string path;
  } flag;
  unsigned id = std::random_device()();
  MPI_Bcast(&id, 1, MPI_UNSIGNED, 0, MPI_COMM_WORLD);
  flag.path = Text(testing::TempDir(), "doppio-overlap-", id);
  const Net net({.ops = {allreduce, Work("w", "product")}});
  Feed("x", {1});
  for (const auto limit = Clock::now() + milliseconds(10000); rank == last;) {
    if (std::remove(flag.path.c_str()) == 0) break;
    if (Clock::now() > limit) {
      ADD_FAILURE() << "rank 0 did no work while it waited";
      break;
    }
    std::this_thread::yield();
  }
  net.Run(workspace, {.observer = rank == 0 ? &flag : nullptr});
  Expect("y", {ranks});
}

TEST_F(ManyRanksTest, ClonesLetThreadsRunInAnyOrder) {
  Workspace other;
  Run({"CloneCommonWorld", {"world"}, {"clone"}});
  other.CreateBlob("world") = workspace.GetBlob("clone");
  other.Feed("x", Tensor::From<float>({2}, {1}));
  Feed("x", {1});
  const Net net({.ops = std::vector(5, allreduce)});
  std::future<void> beside = std::async(std::launch::async, [&] { net.Run(other); });
  net.Run(workspace);
  beside.get();
  Expect("y", {ranks});
  EXPECT_EQ(other.Fetch("y").values<float>()[0], 2 * ranks);
}

TEST_F(ManyRanksTest, DisagreementFailsOnAllRanks) {
  Feed("x", std::vector<float>(rank == last ? 3 : 2));
  ExpectFailure(allreduce, Text("rank 0 runs Allreduce of float[2], but rank ", last,
                                " runs Allreduce of float[3]"));
  ExpectFailure({"Broadcast", {"world", "x"}, {"x"}}, "runs Broadcast of float[3] with root 0");
  Feed("x", {1});
  ExpectFailure({"Reduce", {"world", "x"}, {"y"}, {Int("root", rank)}}, "with root 1");
  ExpectFailure(rank == 0 ? OpSpec{"Barrier", {"world"}} : allreduce, "rank 0 runs Barrier, but");
  ExpectFailure(
      {"CompressedAllreduce", {"world", "x"}, {"y"}, {Int("bitwidth", rank == 1 ? 2 : 4)}},
      "with bitwidth 2");
  workspace.Feed("x", Tensor::From<uint8_t>({1}, {1}, Quantization::PerTensor(1, rank)));
  ExpectFailure({"Allgather", {"world", "x"}, {"y"}}, "zero point 1");
}

TEST_F(ManyRanksTest, AFailureOnOneRankReachesAll) {
  Feed("table", {1, 2});
  workspace.Feed("ids", Tensor::From<int32_t>({rank == last ? 77 : 0}, {1}));
  workspace.Feed("yes", Tensor::From<bool>({true}, {}));
  const OpSpec lookup{"Gather", {"table", "ids"}, {"x"}};
  const OpSpec nested{"If", {"yes"}, {}, {Argument::Net("then_net", {.ops = {allreduce}})}};
  const OpSpec create{"CreateCommonWorld", {}, {"w"}, {}, "", "", {"x"}};
  const OpSpec receive{"ReceiveTensor", {"world", "x"}, {"y"}, {Int("src", last)}};
  for (const OpSpec& waiting : {allreduce, nested, create, receive}) {
    SCOPED_TRACE(waiting.type);
    ExpectFailure([&] { workspace.RunNetOnce(NetSpec{.ops = {lookup, waiting}}); }, "77");
  }
  // In the middle of a collective.
  Feed("x", std::vector<float>(5000, rank == 0 ? NAN : 1));
  ExpectFailure({"CompressedAllreduce", {"world", "x"}, {"y"}}, "must be finite");
}

TEST_F(ManyRanksTest, AfterARefusedRequestNoRunPairsWithAnother) {
  const Predictor predictor({{.ops = {allreduce}}, {{"world", workspace.GetBlob("world")}}});
  const Tensor x = Tensor::From<float>({1}, {1});
  const auto request = [&](const char* name) { predictor.Run({{name, x}}); };
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "no input \"z\"",
                      ErrorOf([&] { request(rank == 0 ? "z" : "x"); }));
  ExpectFailure([&] { request("x"); }, "the ranks have stopped: rank 0 failed");
}

TEST_F(ManyRanksTest, DeadlinesAndTimeoutsEndAWait) {
  Feed("x", {1});
  const Net all_wait({.ops = {{"ReceiveTensor", {"world", "x"}, {"y"}}}});
  RunOptions options;
  if (rank == 0) options.deadline = Clock::now() + milliseconds(5);
  ExpectFailure([&] { all_wait.Run(workspace, options); }, "deadline");
  ExpectFailure(
      [&] {
        Run({"CreateCommonWorld", {}, {"hasty"}, {Int("timeout_ms", 30)}});
        Run({"ReceiveTensor", {"hasty", "x"}, {"y"}});
      },
      "timeout_ms, 30");
}

TEST_F(ManyRanksTest, NoRankWaitsForOneThatHasFinished) {
  Feed("x", {1});
  if (rank != 0) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "rank 0 has already finished",
                        ErrorOf([&] { Run(allreduce); }));
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "cannot recover",
                        ErrorOf([] { session->Recover(); }));
  }
  session.reset();
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "has ended", ErrorOf([&] { Run(allreduce); }));
  session = std::make_unique<MpiSession>(MPI_COMM_WORLD);
}

TEST_F(ManyRanksTest, AHostChoosesTheCommunicator) {
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "already has",
                      ErrorOf([] { const MpiSession second(MPI_COMM_WORLD); }));
  session.reset();
  const OpSpec create{"CreateCommonWorld", {}, {"world"}};
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "no doppio::MpiSession", ErrorOf([&] { Run(create); }));
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  {
    const MpiSession of_half(half);
    MPI_Comm_free(&half);  // The session has duplicates.
    Feed("x", {1, static_cast<float>(rank % 2)});
    Run(create);
    Run(allreduce);
    const float odd = std::floor(ranks / 2);
    Expect("y", rank % 2 == 0 ? std::vector{ranks - odd, 0.0f} : std::vector{odd, odd});
  }
  session = std::make_unique<MpiSession>(MPI_COMM_WORLD);
}

}  // namespace
}  // namespace doppio
