#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "doppio/limits.h"
#include "doppio/operator.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/run_options.h"
#include "doppio/testing/op_tester.h"
#include "doppio/workspace.h"

namespace doppio {
namespace {

struct PlanCount {
  void Configure(Setup& setup) const { setup.Read(setup.spec().outputs[0], true); }
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, DType::kInt64, {}); }
  void Run(OpContext& ctx) const {
    ctx.Output<int64_t>(0)[0] = (ctx.InputBlob(0).empty() ? 0 : ctx.Input<int64_t>(0)[0]) + 1;
  }
};
DOPPIO_OPERATOR(PlanCount).Doc("Counts its runs.").Output("count", "The count.");

struct PlanReached {
  void Configure(Setup& setup) const { setup.Read("a", true); }
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, DType::kBool, {}); }
  void Run(OpContext& ctx) const {
    ctx.Output<bool>(0)[0] = !ctx.InputBlob(0).empty() && ctx.Input<int64_t>(0)[0] >= 5;
  }
};
DOPPIO_OPERATOR(PlanReached).Doc("Tests the blob a.").Output("reached", "a >= 5.");

std::atomic<int> arrivals;

struct PlanMeet {
  void Run(OpContext& ctx) const {
    for (++arrivals; arrivals < 3; std::this_thread::yield()) ctx.CheckCancelled();
  }
};
DOPPIO_OPERATOR(PlanMeet).Doc("Waits until three are running.").Traits(kSideEffects);

struct PlanFail {
  void Run(OpContext&) const { Fail("failed on purpose"); }
};
DOPPIO_OPERATOR(PlanFail).Doc("Fails.").Traits(kSideEffects);

struct PlanCountByName {
  void Run(OpContext& ctx) const {
    ++ctx.workspace().CreateBlob("a").mutable_tensor().mutable_values<int64_t>()[0];
  }
};
DOPPIO_OPERATOR(PlanCountByName).Doc("Adds to a.").Traits(kUnlistedBlobs | kSideEffects);

constexpr char kNets[] = R"(
  network { name: "a" op { type: "PlanCount" output: "a" } }
  network { name: "b" op { type: "PlanCount" output: "b" } }
  network { name: "test" op { type: "PlanReached" output: "stop" } }
  network { name: "meet" op { type: "PlanMeet" } }
  network { name: "fail" op { type: "PlanFail" } })";

class RunPlanTest : public testing::Test {
 protected:
  void RunStep(const std::string& step, const RunOptions& options = {}) {
    PlanDef plan;
    ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(
        Text(nets_, "execution_step { name: 'top' ", step, "}"), &plan));
    workspace_.RunPlan(plan, options);
  }
  void ExpectRefused(const std::string& step, const char* text) {
    ExpectThrows([&] { RunStep(step); }, text);
  }
  int64_t Count(const char* name) const { return workspace_.Fetch(name).values<int64_t>()[0]; }

  std::string nets_ = kNets;
  Workspace workspace_{WorkspaceOptions{.pool = std::make_shared<ThreadPool>(1)}};
};

TEST_F(RunPlanTest, RepeatsStepsAndLeavesItsNets) {
  RunStep(R"(num_iter: 3 substep { network: ["a", "a"] } substep { network: "b" num_iter: 0 })");
  EXPECT_EQ(Count("a"), 6);
  EXPECT_FALSE(workspace_.HasBlob("b"));
  workspace_.RunNet("a");
  EXPECT_EQ(Count("a"), 7);
}

TEST_F(RunPlanTest, RunsANetWithTheEmptyName) {
  nets_ += R"(network { name: "" op { type: "PlanCount" output: "c" } })";
  RunStep(R"(network: "")");
  EXPECT_EQ(Count("c"), 1);
}

TEST_F(RunPlanTest, TestsTheStopBlobAfterEachNet) {
  RunStep(R"(should_stop_blob: "stop" network: ["a", "test", "b"])");
  EXPECT_EQ(Count("a"), 5);
  EXPECT_EQ(Count("b"), 4);
}

TEST_F(RunPlanTest, MakesOnePassAtMostWithOnlyOnce) {
  RunStep(R"(num_iter: 8 substep { should_stop_blob: "stop" only_once: true
      substep { network: "test" } substep { network: "a" } })");
  EXPECT_EQ(Count("a"), 5);
}

TEST_F(RunPlanTest, DropsTheNewBlobsOfAChildWorkspace) {
  RunStep(R"(substep { network: "a" } substep { create_workspace: true network: ["a", "b"] })");
  EXPECT_EQ(Count("a"), 2);
  EXPECT_FALSE(workspace_.HasBlob("b"));
}

TEST_F(RunPlanTest, ConcurrentStepsSeeEachOthersProgress) {
  RunStep(R"(concurrent_substeps: true
      substep { should_stop_blob: "stop" network: "b" }
      substep { should_stop_blob: "stop" network: "test" }
      substep { should_stop_blob: "stop" network: "a" })");
  EXPECT_GE(Count("a"), 5);
  EXPECT_GE(Count("b"), 1);
}

TEST_F(RunPlanTest, ConcurrentNetsOverlapEvenOnAPoolOfOne) {
  arrivals = 0;
  RunStep(R"(num_concurrent_instances: 3 substep { network: "meet" })");
  EXPECT_EQ(arrivals, 3);
}

TEST_F(RunPlanTest, ConcurrentInstancesLoseNoUpdate) {
  nets_ += R"(network { name: "by_name" op { type: "PlanCountByName" } })";
  RunStep(R"(substep { network: "a" } substep { num_concurrent_instances: 3 num_iter: 2
      substep { network: "a" num_iter: 50 }
      substep { network: "by_name" num_iter: 20 }
      substep { create_workspace: true network: ["a", "b"] num_iter: 30 } })");
  EXPECT_EQ(Count("a"), 601);
  EXPECT_FALSE(workspace_.HasBlob("b"));
}

TEST_F(RunPlanTest, AFailureEndsTheOtherSteps) {
  ExpectRefused(R"(concurrent_substeps: true report_net: "b" report_interval: 1000
      substep { should_stop_blob: "stop" network: "a" } substep { network: "fail" })",
                "failed on purpose");
  RunStep(R"(network: "test")");
  EXPECT_TRUE(workspace_.HasBlob("stop"));
}

TEST_F(RunPlanTest, ReportsPeriodicallyAndAtTheEnd) {
  RunStep(R"(report_net: "b" report_interval: 1000 should_stop_blob: "stop"
      substep { network: "test" } substep { run_every_ms: 1 network: "a" })");
  EXPECT_GE(Count("a"), 5);
  EXPECT_EQ(Count("b"), 1);
}

TEST_F(RunPlanTest, CanBeCancelled) {
  const std::string endless = R"(should_stop_blob: "stop" substep { network: "a" num_iter: 0 })";
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(10);
  EXPECT_THROW(RunStep(endless, {.deadline = deadline}), Cancelled);

  arrivals = 0;
  std::stop_source source;
  std::thread stopper([&] {
    while (arrivals < 2) std::this_thread::yield();
    source.request_stop();
  });
  EXPECT_THROW(RunStep(R"(num_concurrent_instances: 2 substep { network: "meet" })",
                       {.stop = source.get_token()}),
               Cancelled);
  stopper.join();
}

TEST_F(RunPlanTest, RefusesMistakesBeforeAnythingRuns) {
  const auto refused = [&](const std::string& step, const char* text) {
    ExpectRefused("substep { network: 'a' } substep { name: 'bad' " + step + "}", text);
  };
  refused("network: 'tset'", "step \"bad\": the plan has no net \"tset\"; it has a, b,");
  refused("network: 'a' substep {}", "nets or substeps, but not both");
  refused("num_iter: 1 should_stop_blob: 'stop'", "num_iter or should_stop_blob");
  refused("should_stop_blob: 'stopp'", "did you mean \"stop\"");
  refused("only_once: true", "only_once needs should_stop_blob");
  refused("num_iter: -1", "must not be negative");
  refused("report_net: 'b'", "report_interval must be positive");
  std::string deep;
  for (int depth = 1; depth < kMaxNesting; ++depth) deep = "substep {" + deep + "}";
  refused(deep, "nested more than");
  EXPECT_FALSE(workspace_.HasBlob("a"));
}

TEST_F(RunPlanTest, RefusesTooManyThreadsAndStopBlobsOfOtherTypes) {
  ExpectRefused("num_concurrent_instances: 100000 substep { network: 'a' }", "at most 1024");
  ExpectRefused("should_stop_blob: 'a' network: 'a'", "must be one bool but holds int64");
}

}  // namespace
}  // namespace doppio
