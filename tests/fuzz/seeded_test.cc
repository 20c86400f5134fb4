#include <gtest/gtest.h>

#include <random>

#include "doppio/schema.h"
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
  std::vector<std::string> never_ran;
  std::mt19937 random(1);
  for (const Schema* schema : AllSchemas()) {
    std::string bytes(300, 0);
    bool ran = false;
    for (int i = 0; i < 12; ++i) {
      for (char& byte : bytes) byte = static_cast<char>(random());
      ran |= RunGeneratedNet(bytes, schema->name);
    }
    // Collectives run only in a build with MPI, where they get a world of one.
    if (!ran && schema->family != "collective") never_ran.push_back(schema->name);
  }
  // Some need several shapes to agree, which takes the fuzzer's feedback to find.
  EXPECT_LT(never_ran.size(), AllSchemas().size() / 7) << Join(never_ran);
}

}  // namespace
}  // namespace doppio::fuzz
