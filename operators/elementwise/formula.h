#pragma once

#include <array>
#include <span>
#include <string>
#include <typeinfo>

#include "doppio/operator.h"
#include "operators/elementwise/program.h"

// An elementwise operator is a struct of arguments with one function,
//
//   Term Write(Formula& formula) const;
//
// which checks the inputs' shapes and says how the output follows from them. Declared with
// DOPPIO_ELEMENTWISE, it runs alone or as a part of a fused chain.

namespace doppio::elementwise {

using Function = kernels::ElementFunction;

inline constexpr TypeSet kReal = types::kFloat | types::kDouble;
inline constexpr TypeSet kNumber = kReal | types::kIndex;

// The axes along which `shape` varies, when its first is the output's axis `first`.
AxisSet VaryingAxes(const Shape& shape, int first);

// What Write sees: the operator's inputs, and the program that it adds steps to.
class Formula {
 public:
  // For an operator that runs alone.
  Formula(const InferContext& ctx, Program& program)
      : ctx_(ctx), program_(program), shape_(ctx.InputShape(0)) {}
  // For the part `part` of a fused operator. Its inputs are earlier results and the fused
  // operator's own inputs, of which `sources` gives only the kinds and indices.
  Formula(const InferContext& ctx, Program& program, int part, std::span<const Term> sources)
      : ctx_(ctx),
        program_(program),
        shape_(ctx.PartOutput(part).shape),
        part_(part),
        sources_(sources) {}

  int input_count() const {
    return part_ < 0 ? ctx_.input_count() : static_cast<int>(sources_.size());
  }
  const TensorType& InputType(int i) const {
    return part_ < 0 ? ctx_.InputType(i) : ctx_.PartInput(part_, i);
  }
  const Shape& InputShape(int i) const { return InputType(i).shape; }
  // `"x" is float[2, 3]`, for messages.
  std::string Describe(int i) const;
  // Throws unless the two inputs have one dtype, or one dtype and one shape.
  void ExpectSameDType(int i, int j) const;
  void ExpectSameType(int i, int j) const;

  // The output's shape is that of input 0 unless this is called first.
  void SetShape(const Shape& shape) { shape_ = shape; }
  const Shape& shape() const { return shape_; }

  // An input with as many elements as the output.
  Term Input(int i) const;
  // An input of one element, for the functions that read c[0].
  Term Single(int i) const;
  // An input that varies along the output's `axes` only.
  Term Broadcast(int i, AxisSet axes) const;

  // Broadcasts the first `count` inputs, up to three, against each other as NumPy does, and makes
  // the result the output's shape.
  std::array<Term, 3> BroadcastTogether(int count);

  // The function's kernel is that for the dtype of `a`.
  Term Apply(Function function, Term a, Term b = {}, Term c = {}) const {
    return Apply(function, {a, b, c}, {});
  }
  Term Apply(Function function, const std::array<Term, 3>& operands,
             const kernels::Coefficients& coefficients) const;
  Term ApplyWith(Function function, Term a, double alpha, double beta = 0) const {
    return Apply(function, {a}, {alpha, beta});
  }
  // The same with a kernel of the operator's own, which gives the dtype of `a`.
  Term Apply(kernels::ElementKernel kernel, Term a, Term b, int flops) const {
    return program_.AddStep(kernel, a.dtype, {a, b}, {}, flops);
  }
  Term Convert(Term x, DType to) const;

  // Makes `result` the output of the operator that is being inferred.
  void Finish(Term result) const;

 private:
  const InferContext& ctx_;
  Program& program_;
  Shape shape_;
  int part_ = -1;
  std::span<const Term> sources_;
};

// Calls Write on an operator's struct.
using Writer = Term (*)(const void* op, Formula& formula);
// Null unless the struct's type is that of an operator declared with DOPPIO_ELEMENTWISE.
Writer FindWriter(const std::type_info& type);
void RegisterWriter(const std::type_info& type, Writer writer);
void InferAlone(const InferContext& ctx, const void* op, Writer writer);

template <class Args>
struct Elementwise : Args {
  static Elementwise Registered(const Args& args) {
    RegisterWriter(typeid(Elementwise), WriteFormula);
    return {args};
  }
  static Term WriteFormula(const void* op, Formula& formula) {
    return static_cast<const Elementwise*>(op)->Write(formula);
  }
  void Infer(InferContext& ctx) const { InferAlone(ctx, this, WriteFormula); }
  void Run(OpContext& ctx) const { ctx.State<Program>().Run(ctx); }
};

// For `.With(FirstInput(types))`: the ports X and Y of an operator that may work in place.
inline auto FirstInput(TypeSet types) {
  return [types](const auto& op) {
    op.Input("X", types, "A tensor of any shape.")
        .Output("Y", "The result for each element.")
        .AllowInPlace("X", "Y");
  };
}

// The same for a function of each element of X, with no other inputs.
inline auto OneInput(TypeSet types) {
  return [types](const auto& op) { op.With(FirstInput(types)).Traits(kPointwise); };
}

}  // namespace doppio::elementwise

// Declares the operator `Name` from a value of a struct that has Write.
#define DOPPIO_ELEMENTWISE(Name, ...) \
  DOPPIO_OPERATOR_AS(Name, Elementwise<decltype(__VA_ARGS__)>::Registered(__VA_ARGS__))
