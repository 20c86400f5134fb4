#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <optional>
#include <random>
#include <thread>

#include "tests/core/test_operators.h"

// Random nets over a few names, held to a plain interpreter that goes down the list.

namespace doppio {
namespace {

using Blobs = std::map<std::string, Numbers>;

constexpr int kNames = 9;
constexpr int kInputs = 4;  // The first names. The last two of them may be constants.

std::string Name(uint64_t index) { return Text("b", index); }

// The blobs after the net, or nothing if it fails. An alias shares its source's vector.
std::optional<Blobs> Interpret(const NetSpec& net, const Blobs& inputs) {
  std::map<std::string, std::shared_ptr<Numbers>> blobs;
  for (const auto& [name, values] : inputs) blobs[name] = std::make_shared<Numbers>(values);
  for (const OpSpec& op : net.ops) {
    const std::string& output = op.outputs[0];
    Numbers y = *blobs.at(op.inputs[0]);
    if (op.type == "TestAlias" && output != op.inputs[0]) {
      blobs[output] = blobs.at(op.inputs[0]);
      continue;
    }
    if (op.type == "TestMix") {
      if (op.FindArg("fail")->i != 0 && y.size() % 2 == 1) return std::nullopt;
      for (size_t i = 0; i < y.size(); ++i) {
        y[i] = op.FindArg("salt")->i;
        for (const std::string& name : op.inputs) {
          y[i] = MixStep(y[i], (*blobs.at(name))[i % blobs.at(name)->size()]);
        }
      }
    } else if (op.type == "TestJoin") {
      for (size_t i = 1; i < op.inputs.size(); ++i) {
        y.insert(y.end(), blobs.at(op.inputs[i])->begin(), blobs.at(op.inputs[i])->end());
      }
    } else if (op.type == "TestPrefix") {
      y.resize(y[0] % y.size() + 1);
    }
    const bool is_view = op.type == "TestView" || op.type == "TestAlias";
    if (!is_view && std::ranges::count(op.inputs, output) > 0) {
      *blobs.at(output) = y;
    } else {
      blobs[output] = std::make_shared<Numbers>(y);
    }
  }
  Blobs result;
  for (const auto& [name, values] : blobs) result[name] = *values;
  return result;
}

class RandomCase {
 public:
  RandomCase(uint64_t seed, bool with_failures) : random_(seed) {
    for (int i = 0; i < kInputs; ++i) defined_.push_back(Name(i));
    if (Below(8) == 0) net.type = "simple";
    int joins = 0;
    for (uint64_t count = 1 + Below(40); count > 0; --count) {
      const char* const types[] = {"TestView", "TestAlias", "TestPrefix", "TestJoin", "TestJoin"};
      const uint64_t kind = Below(14);
      OpSpec op{.type = kind < 5 && (kind < 3 || ++joins < 5) ? types[kind] : "TestMix"};
      const bool many = op.type == "TestMix" || op.type == "TestJoin";
      for (uint64_t n = many ? 1 + Below(3) : 1; n > 0; --n) op.inputs.push_back(Defined());
      op.outputs = {Below(4) == 0 ? op.inputs[Below(op.inputs.size())] : Name(Below(kNames))};
      if (Below(6) == 0) op.control_inputs = {Defined()};
      if (op.type == "TestMix") {
        op.args = {Argument::Int("salt", static_cast<int64_t>(count)),
                   Argument::Int("cost", Below(3) == 0 ? 0 : 50000),
                   Argument::Int("fail", with_failures && Below(25) == 0 ? 1 : 0)};
      }
      if (std::ranges::count(defined_, op.outputs[0]) == 0) defined_.push_back(op.outputs[0]);
      net.ops.push_back(std::move(op));
    }
    for (int i = 0; i < kInputs; ++i) net.external_inputs.push_back(Name(i));
  }

  uint64_t Below(uint64_t limit) { return random_() % limit; }
  const std::string& Defined() { return defined_[Below(defined_.size())]; }
  Numbers NewValues() {
    Numbers values(1 + Below(Below(4) == 0 ? 70 : 5));
    for (int64_t& value : values) value = static_cast<int64_t>(Below(1000));
    return values;
  }

  NetSpec net;

 private:
  std::mt19937_64 random_;
  std::vector<std::string> defined_;
};

class RandomGraphTest : public testing::TestWithParam<int> {
 protected:
  const std::shared_ptr<ThreadPool> pool_ = std::make_shared<ThreadPool>(GetParam());
};

TEST_P(RandomGraphTest, WorkspaceMatchesListOrderAndRecoversFromFailures) {
  int failures = 0;
  for (uint64_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomCase test(seed, true);
    const Net net(test.net, {.rewrite = false, .pool = pool_});
    Workspace workspace({.pool = pool_});
    std::optional<Blobs> state;
    for (int run = 0; run < 5; ++run) {
      // Some runs go on from the last one's blobs, which are then updated in place.
      const bool fresh = !state || test.Below(2) == 0 ||
                         std::ranges::any_of(*state, [](auto& b) { return b.second.size() > 200; });
      Blobs inputs = fresh ? Blobs() : *state;
      for (int i = 0; fresh && i < kInputs; ++i) {
        workspace.Feed(Name(i), Vector(inputs[Name(i)] = test.NewValues()));
      }
      state = Interpret(test.net, inputs);
      if (!state) {
        ++failures;
        ExpectThrows([&] { net.Run(workspace); }, "injected failure");
        continue;
      }
      net.Run(workspace);
      for (const auto& [name, want] : *state)
        EXPECT_EQ(Values(workspace.Fetch(name)), want) << name;
    }
  }
  EXPECT_GT(failures, 50);
}

TEST_P(RandomGraphTest, RewrittenPredictorMatchesListOrder) {
  for (uint64_t seed = 1000; seed < 1400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomCase test(seed, false);
    Blobs blobs = {{Name(2), test.NewValues()}, {Name(3), test.NewValues()}};
    const BlobMap weights = {{Name(2), Vector(blobs[Name(2)])}, {Name(3), Vector(blobs[Name(3)])}};
    const Predictor predictor({test.net, weights},
                              {.outputs = {test.net.ops.back().outputs[0], test.Defined()},
                               .workspace = {.pool = pool_}});
    Workspace workspace = predictor.NewWorkspace();
    for (int run = 0; run < 4; ++run) {
      for (int i = 0; i < 2; ++i) {
        const Numbers& values = blobs[Name(i)] = test.NewValues();
        if (std::ranges::count(predictor.inputs(), Name(i)) == 0) continue;
        workspace.Feed(Name(i), Tensor::Borrow<int64_t>(values, {std::ssize(values)}));
      }
      const Blobs before = blobs;
      predictor.Run(workspace);
      EXPECT_EQ(blobs, before) << "borrowed memory was written";
      const Blobs want = *Interpret(test.net, blobs);
      for (const std::string& name : predictor.outputs()) {
        EXPECT_EQ(Values(workspace.Fetch(name)), want.at(name)) << name;
      }
    }
  }
}

TEST_P(RandomGraphTest, SeveralCallersShareOnePool) {
  const auto call = [&](uint64_t caller) {
    for (uint64_t seed = 2000; seed < 2060 && !HasFailure(); ++seed) {
      RandomCase test(seed + 1000 * caller, true);
      const std::string output = test.net.ops.back().outputs[0];
      const Net net(test.net, {.rewrite = false, .pool = pool_});
      Workspace workspace({.pool = pool_});
      for (int run = 0; run < 4; ++run) {
        Blobs inputs;
        for (int i = 0; i < kInputs; ++i) {
          workspace.Feed(Name(i), Vector(inputs[Name(i)] = test.NewValues()));
        }
        if (const std::optional<Blobs> want = Interpret(test.net, inputs)) {
          net.Run(workspace);
          EXPECT_EQ(Values(workspace.Fetch(output)), want->at(output)) << seed;
        } else {
          ExpectThrows([&] { net.Run(workspace); }, "injected failure");
        }
      }
    }
  };
  std::vector<std::thread> callers;
  for (uint64_t caller = 0; caller < 3; ++caller) callers.emplace_back(call, caller);
  for (std::thread& caller : callers) caller.join();
}

INSTANTIATE_TEST_SUITE_P(Threads, RandomGraphTest, testing::Values(1, 2, 8));

}  // namespace
}  // namespace doppio
