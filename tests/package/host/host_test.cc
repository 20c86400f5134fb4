// A service that owns glog, gflags and the protobuf package `caffe2`, and embeds Doppio.

#include <gflags/gflags.h>
#include <glog/logging.h>
#include <gtest/gtest.h>

#include <csignal>
#include <string>

#include "caffe2.pb.h"
#include "doppio/doppio.h"
#include "doppio/operator.h"

// The doppio program has flags of these names. gflags would abort if the library had them too.
DEFINE_int32(threads, 1, "The host's own flag.");
DEFINE_string(input, "", "The host's own flag.");
DEFINE_string(seed, "", "The host's own flag.");

namespace {

// Takes arguments of each kind and calls back into the library, to cross its boundary both ways.
struct Refuse {
  std::string reason;
  std::vector<int64_t> codes;
  std::vector<float> weights;
  std::optional<float> limit;
  std::shared_ptr<const doppio::NetSpec> net;

  void Run(doppio::OpContext&) const { doppio::Fail(reason, " ", codes.at(0)); }
};

DOPPIO_OPERATOR(Refuse)
    .Doc("Always fails.")
    .Traits(doppio::kSideEffects)
    .Arg("reason", &Refuse::reason, "The message.")
    .Arg("codes", &Refuse::codes, "The first ends the message.")
    .Arg("weights", &Refuse::weights, "Unused.")
    .Arg("limit", &Refuse::limit, "Unused.")
    .Arg("net", &Refuse::net, "Unused.");

TEST(HostTest, KeepsItsFlagsAndSignals) {
  EXPECT_EQ(FLAGS_threads, 2);
  EXPECT_EQ(std::signal(SIGSEGV, SIG_DFL), SIG_DFL);
}

TEST(HostTest, RunsANetBuiltWithItsOwnMessages) {
  caffe2::NetDef net;
  caffe2::OperatorDef& op = *net.add_op();
  op.set_type("Clip");
  op.add_input("x");
  op.add_output("y");
  caffe2::Argument& max = *op.add_arg();
  max.set_name("max");
  max.set_f(6);

  doppio::Workspace workspace;
  workspace.Feed("x", doppio::Tensor::From<float>({7}, {1}));
  workspace.RunNetOnce(doppio::ParseNet(net.SerializeAsString()));
  EXPECT_EQ(workspace.Fetch("y").values<float>()[0], 6);
}

TEST(HostTest, CatchesErrorsFromTheLibraryAndFromItsOwnOperator) {
  doppio::Workspace workspace;
  EXPECT_THROW(workspace.Fetch("missing"), doppio::Error);
  try {
    workspace.RunNetOnce(doppio::ParseNet(
        "op { type: 'Refuse' arg { name: 'reason' s: 'code' } arg { name: 'codes' ints: 7 } }"));
    FAIL() << "the operator did not fail";
  } catch (const doppio::Error& error) {
    EXPECT_TRUE(std::string(error.what()).ends_with("code 7")) << error.what();
  }
}

}  // namespace

int main(int argc, char** argv) {
  google::InitGoogleLogging(argv[0]);  // Aborts if it has been called before.
  testing::InitGoogleTest(&argc, argv);
  gflags::ParseCommandLineFlags(&argc, &argv, true);
  return RUN_ALL_TESTS();
}
