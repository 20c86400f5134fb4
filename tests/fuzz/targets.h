#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "doppio/error.h"

namespace doppio::fuzz {

// A target feeds arbitrary bytes to one part of Doppio, and says whether they were accepted. Errors
// are the right answer to bad input, and it swallows them; anything else is a finding.
struct Target {
  std::string name;
  bool (*run)(std::string_view bytes);
  std::vector<std::string> (*seeds)();  // Valid inputs to start from.
};

const std::vector<Target>& Targets();

// Builds a net from the bytes and runs it. Its first operator is `type` or, if that is empty, any.
// Says whether that operator ran.
bool RunGeneratedNet(std::string_view bytes, std::string_view type = "");

// Imports an ONNX model, and runs it on random inputs of the declared types.
bool RunOnnxModel(std::string_view bytes);
std::vector<std::string> OnnxSeeds();

template <class F>
bool Accepts(const F& action) {
  try {
    action();
    return true;
  } catch (const Error&) {
    return false;
  }
}

// Holds kernels to one of the SIMD targets, until the next call.
void ChooseSimdTarget(size_t choice);
// Keeps cases small and quick, by allowing little more memory than is in use now.
void LimitMemory();
// A folder for this process's files, which goes when it ends.
const std::string& ScratchFolder();

}  // namespace doppio::fuzz
