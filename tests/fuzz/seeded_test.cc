#include <gtest/gtest.h>

#include <map>
#include <random>
#include <string>
#include <vector>

#include "doppio/schema.h"
#include "tests/fuzz/call_search.h"
#include "tests/fuzz/targets.h"

// A short, repeatable share of what the fuzzer does. Under the sanitizers it finds memory errors;
// elsewhere, crashes and exceptions other than Error.

namespace doppio::fuzz {
namespace {

void Mutate(std::string& bytes, std::mt19937& random) {
  const size_t at = random() % bytes.size();
  switch (random() % 5) {
    case 0:
      return bytes.resize(at + 1);
    case 1:
      bytes.insert(at, bytes.substr(random() % bytes.size(), random() % 12));
      return;
    case 2:
      bytes[at] = "09-,\xff\x7f\x80"[random() % 8];
      return;
    default:
      bytes[at] = static_cast<char>(bytes[at] ^ (1 << random() % 8));
  }
}

TEST(FuzzTest, ReadersSurviveDamagedInput) {
  LimitMemory();
  for (const Target& target : Targets()) {
    if (target.name == "nets") continue;  // It reads no format, and has the next test.
    SCOPED_TRACE(target.name);
    std::mt19937 random(1);
    const std::vector<std::string> seeds = target.seeds();
    int accepted = 0;
    constexpr int kCases = 2000;
    for (int i = 0; i < kCases; ++i) {
      std::string bytes = seeds[static_cast<size_t>(i) % seeds.size()];
      for (uint32_t changes = random() % 4; changes > 0; --changes) Mutate(bytes, random);
      accepted += target.run(bytes) ? 1 : 0;
    }
    EXPECT_GT(accepted, kCases / 20);
    EXPECT_LT(accepted, kCases);
  }
}

TEST(FuzzTest, EveryOperatorSurvivesGeneratedNets) {
  std::mt19937 random(1);
  size_t ran = 0;
  constexpr size_t kNetsEach = 6;
  for (const Schema* schema : AllSchemas()) {
    std::string bytes(300, 0);
    for (size_t i = 0; i < kNetsEach; ++i) {
      for (char& byte : bytes) byte = static_cast<char>(random());
      ran += RunGeneratedNet(bytes, schema->name) ? 1 : 0;
    }
  }
  EXPECT_GT(ran, AllSchemas().size() * kNetsEach / 2);
}

// Why the search cannot find a valid call of an operator or a family, each of which has tests of
// its own. For any other, it helps to give the expected shapes in messages and in ports' docs.
const std::map<std::string, std::string> kNoValidCall = {
    {"collective", "they run only in a build with MPI"},
    {"Onnxifi", "it needs a serialized model"},
};

TEST(FuzzTest, EveryOperatorRunsAndSurvivesChangesToAValidCall) {
  CallSearch search;
  std::vector<const Schema*> left = AllSchemas();
  std::erase_if(left, [](const Schema* schema) {
    return kNoValidCall.contains(schema->name) || kNoValidCall.contains(schema->family);
  });
  // Some need what others make, such as packed weights, so the hard ones get a later, longer turn.
  for (const int trials : {150, 1500, 10000, 40000}) {
    std::erase_if(left, [&](const Schema* schema) { return search.Fuzz(*schema, trials); });
  }
  for (const Schema* schema : left) {
    ADD_FAILURE() << schema->name << " never ran. Its errors were:" << search.ErrorsOf(*schema);
  }
}

}  // namespace
}  // namespace doppio::fuzz
