#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/predictor.h"

namespace doppio::onnx_import {

inline constexpr int kUnknown = -1;

struct Step;

// A value of the net that is being built. No dimension is tracked, so the net serves every size.
struct Operand {
  std::string name;  // The name that it should get, if that is free.
  DType dtype = DType::kFloat;
  int rank = kUnknown;
  // The number of elements of a scalar or a vector. That of a shape is the rank of a Reshape by it.
  int64_t length = kUnknown;
  Quantization quantization{};
  Step* producer = nullptr;
  Tensor value{};            // Defined for a weight, and once Builder::Evaluate has computed it.
  bool constant = false;     // It does not depend on the net's inputs.
  bool named = false;        // It has the name of a value of the model.
  Operand* codes = nullptr;  // For plain integers: the quantized tensor that they were taken from.

  // Kept by Builder::Finish.
  bool needed = false;
  std::string blob{};
};

using Operands = std::vector<Operand*>;
using Arguments = std::vector<Argument>;
using Numbers = std::vector<int64_t>;
using Steps = std::vector<Step*>;

// One of Doppio's operators.
struct Step {
  OpSpec spec;  // Without its blobs and its nested nets.
  Operands inputs, outputs;
  std::vector<std::pair<std::string, Steps>> nets{};  // By their arguments' names.
  size_t position = 0;                                // Among all steps.
};

// Builds a net from operators on operands. What the net's outputs do not need is left out in the
// end, so a rule may emit a result in a form that a later rule looks through and replaces.
class Builder {
 public:
  // Operands are named after `stem`, and operators get `name`, from now on.
  void SetOrigin(std::string stem, std::string name);

  Operand* Input(std::string name, DType dtype, int rank);
  Operand* Constant(Tensor tensor);
  Operand* Ints(const Numbers& values);
  Operand* Number(double value, DType dtype = DType::kFloat);  // A scalar.

  // The results are described as the first input is, but for its length. The caller corrects what
  // differs. Throws Unsupported if the operator does not take the inputs' types.
  Operands Emit(const char* type, Operands inputs, Arguments args, size_t output_count);
  Operand* Emit(const char* type, Operands inputs, Arguments args = {});
  // For a result of another rank.
  Operand* Reshaped(const char* type, Operands inputs, int rank, Arguments args = {});
  // For an operator that works element by element and broadcasts as NumPy does.
  Operand* Map(const char* type, const Operands& inputs, Arguments args = {});
  Operand* Compare(const char* type, Operand* a, Operand* b);
  Operand* Cast(Operand* x, DType dtype);
  // The dimensions of these axes, as an int64 vector.
  Operand* Dims(Operand* x, const Numbers& axes);
  Operand* Join(const Operands& vectors);
  Operand* Transpose(Operand* x, Numbers axes);

  // The value of a constant operand.
  const Tensor& Evaluate(Operand* x);
  // Its length, which for a constant it computes if it must.
  int64_t LengthOf(Operand* x);

  // While it lives, steps go to a nested net.
  class Nested {
   public:
    Nested(Builder& out, Steps& steps) : out_(out), outer_(std::exchange(out.steps_, &steps)) {}
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { out_.steps_ = outer_; }

   private:
    Builder& out_;
    Steps* outer_;
  };

  // Each input and output gets exactly its name.
  Model Finish(const Operands& inputs,
               const std::vector<std::pair<std::string, Operand*>>& outputs);

 private:
  Operand* NewOperand();

  std::deque<Operand> operands_;
  std::deque<Step> all_steps_;
  Steps top_;
  Steps* steps_ = &top_;
  std::string stem_, name_;
};

// The operand's producer if it is of this type and the operand is its first output; else null.
const Step* MadeBy(const Operand* x, std::string_view type);
// Adds to a rank that may be unknown.
inline int RankPlus(int rank, int64_t change) {
  if (rank == kUnknown) return kUnknown;
  DOPPIO_CHECK(rank + change >= 0 && rank + change <= kMaxRank, "its result cannot have ",
               rank + change, " dimensions");
  return static_cast<int>(rank + change);
}
// The numbers in [first, last).
Numbers Sequence(int64_t first, int64_t last);

}  // namespace doppio::onnx_import
