#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "tests/fuzz/targets.h"

// libFuzzer's entry points. Usage: doppio_fuzzer --target=NAME [libFuzzer's flags] CORPUS_FOLDER
// An empty folder first receives the target's seeds.

namespace {
const doppio::fuzz::Target* target = nullptr;
}

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::vector<std::string> arguments(*argv, *argv + *argc);
  for (const doppio::fuzz::Target& known : doppio::fuzz::Targets()) {
    if (std::ranges::count(arguments, "--target=" + known.name) > 0) target = &known;
  }
  if (target == nullptr) {
    for (const auto& known : doppio::fuzz::Targets()) {
      std::fprintf(stderr, "give --target=%s, or another\n", known.name.c_str());
    }
    std::exit(1);
  }
  doppio::fuzz::LimitMemory();
  const std::filesystem::path corpus = arguments.back();
  if (std::filesystem::is_directory(corpus) && std::filesystem::is_empty(corpus)) {
    int count = 0;
    for (const std::string& seed : target->seeds()) {
      std::ofstream(corpus / std::to_string(count++), std::ios::binary) << seed;
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
