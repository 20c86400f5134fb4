#include <gtest/gtest.h>

#include <map>
#include <thread>

#include "doppio/testing/op_tester.h"
#include "doppio/workspace.h"

namespace doppio {
namespace {

class IndexTest : public testing::Test {
 protected:
  Tensor Run(const std::string& type, const Tensor& keys = {}, std::vector<Argument> args = {}) {
    const bool in_place = type == "IndexLoad" || type == "IndexFreeze";
    OpSpec op{type, {"index"}, {in_place ? "index" : "out"}, std::move(args)};
    if (keys.defined()) {
      workspace_.Feed("keys", keys);
      op.inputs.emplace_back("keys");
    }
    workspace_.RunOperatorOnce(op);
    return in_place ? Tensor() : workspace_.Fetch("out");
  }
  void Create(const std::string& type, int64_t max_elements = INT32_MAX) {
    workspace_.RunOperatorOnce(
        {type, {}, {"index"}, {Argument::Int("max_elements", max_elements)}});
  }

  Workspace workspace_;
};

TEST_F(IndexTest, NumbersKeysInTheOrderOfTheirFirstUse) {
  Create("LongIndexCreate");
  std::map<int64_t, int64_t> reference;
  for (int round = 0; round < 3; ++round) {
    const Tensor keys = RandomTensor({DType::kInt64, {40, 25}}, -1000, 1000, round);
    std::vector<int64_t> ids;
    for (const int64_t key : keys.values<int64_t>()) {
      ids.push_back(reference.try_emplace(key, std::ssize(reference) + 1).first->second);
    }
    ExpectNear(Run("IndexGet", keys), MakeTensor<int64_t>({40, 25}, ids));
  }
  ExpectNear(Run("IndexSize"), MakeTensor<int64_t>({}, {std::ssize(reference) + 1}));
}

TEST_F(IndexTest, AFrozenIndexGivesZeroForAnUnknownKey) {
  Create("StringIndexCreate");
  Run("IndexLoad", MakeTensor<std::string>({3}, {"?", "b", "a"}),
      {Argument::Int("skip_first_entry", 1)});
  Run("IndexFreeze");
  ExpectNear(Run("IndexGet", MakeTensor<std::string>({3}, {"a", "?", "b"})),
             MakeTensor<int64_t>({3}, {2, 0, 1}));
  ExpectNear(Run("IndexStore"), MakeTensor<std::string>({2}, {"b", "a"}));
}

TEST_F(IndexTest, RefusesWhatDoesNotFitAndKeepsItsKeys) {
  Create("IntIndexCreate", 3);
  ExpectThrows([&] { Run("IndexGet", MakeTensor<int32_t>({3}, {7, 8, 9})); }, "the index is full");
  ExpectThrows([&] { Run("IndexGet", MakeTensor<int64_t>({1}, {7})); }, "has keys of int32");
  ExpectThrows([&] { Run("IndexLoad", MakeTensor<int32_t>({2}, {5, 5})); }, "key 1 repeats key 0");
  ExpectNear(Run("IndexStore"), MakeTensor<int32_t>({2}, {7, 8}));
}

TEST_F(IndexTest, ThreadsThatShareAnIndexAgreeOnTheIds) {
  Create("IntIndexCreate");
  Workspace other;
  other.CreateBlob("index") = workspace_.GetBlob("index");
  const Tensor keys = RandomTensor({DType::kInt32, {2000}}, 0, 1e6);
  other.Feed("keys", keys);
  std::thread thread([&] { other.RunOperatorOnce({"IndexGet", {"index", "keys"}, {"out"}}); });
  const Tensor ids = Run("IndexGet", keys);
  thread.join();
  ExpectNear(other.Fetch("out"), ids);
}

}  // namespace
}  // namespace doppio
