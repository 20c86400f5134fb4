// The elementwise operators of two inputs that are broadcast against each other.

#include <algorithm>
#include <optional>
#include <string>

#include "doppio/graph.h"
#include "doppio/traits.h"
#include "operators/common/int8_traits.h"
#include "operators/elementwise/axis_letter.h"
#include "operators/elementwise/formula.h"

namespace doppio::elementwise {
namespace {

using enum kernels::ElementFunction;

struct Binary {
  Function function = kAdd;
  bool swapped = false;  // The function takes B first.
  bool broadcast = false;
  int64_t axis = -1;
  std::string axis_str{}, order = "NCHW";

  void Configure(Setup&) {
    if (broadcast) axis = AxisByLetter(axis, axis_str, order);
  }
  Term Write(Formula& f) const {
    f.ExpectSameDType(0, 1);
    const std::array<Term, 3> x = broadcast ? AlignAtAxis(f) : f.BroadcastTogether(2);
    return swapped ? f.Apply(function, x[1], x[0]) : f.Apply(function, x[0], x[1]);
  }

  std::array<Term, 3> AlignAtAxis(const Formula& f) const {
    const Shape &a = f.InputShape(0), &b = f.InputShape(1);
    if (b.size() == 1) return {f.Input(0), f.Broadcast(1, 0)};
    const int64_t last = a.rank() - b.rank(), first = axis == -1 ? last : axis;
    bool fits = first >= 0 && first <= last;
    for (int i = 0; fits && i < b.rank(); ++i) {
      fits = b[i] == 1 || b[i] == a[static_cast<int>(first) + i];
    }
    DOPPIO_CHECK(fits, "with broadcast set, the second shape must match the first from axis ",
                 first, " on, but ", f.Describe(0), " and ", f.Describe(1));
    return {f.Input(0), f.Broadcast(1, VaryingAxes(b, static_cast<int>(first)))};
  }
};

template <class Op>
void DeclareBroadcasting(const Declaration<Op>& op) {
  op.Doc("The shapes are broadcast as in NumPy, unless broadcast is set.")
      .Arg("broadcast", &Binary::broadcast, "Match B's shape against A's from axis on.")
      .Arg("axis", &Binary::axis, "With broadcast: A's axis for B's first. -1 aligns their last.")
      .Arg("axis_str", &Binary::axis_str, "With broadcast: that axis as a letter of order.")
      .Arg("order", &Binary::order, "The letters of A's axes.")
      .IgnoredArg("allow_broadcast_fastpath")
      .States(
          [](Binary& self) { return traits::Broadcast{self.broadcast ? &self.axis : nullptr}; });
}

// Add, Sub, Mul or Div with a constant that varies along one axis at most.
std::optional<traits::Affine> AffineForm(const Binary& op, const Node& node) {
  const size_t x = ConstantFloats(node, 1).empty() ? 1 : 0;
  const std::span<const float> values = ConstantFloats(node, 1 - x);
  const bool commutes = !op.broadcast && (op.function == kAdd || op.function == kMul);
  if (values.empty() || (x == 1 && !commutes)) return std::nullopt;
  const Shape& shape = node.inputs[1 - x]->tensor()->shape();
  const bool from_axis = op.broadcast && op.axis != -1;
  if (from_axis && (op.axis < 0 || op.axis > kMaxRank)) return std::nullopt;
  traits::Affine affine{.least_rank = (from_axis ? op.axis : 0) + shape.rank(), .input = x};
  if (values.size() > 1) {
    const int64_t varying = std::ranges::find(shape, std::ssize(values)) - shape.begin();
    if (varying == shape.rank()) return std::nullopt;
    affine.axis = varying + (from_axis ? op.axis : -shape.rank());
  }
  for (const float value : values) {
    affine.scale.push_back(op.function == kMul ? value : op.function == kDiv ? 1 / value : 1);
    affine.shift.push_back(op.function == kAdd ? value : op.function == kSub ? -value : 0);
  }
  return affine;
}

auto TwoInputs(TypeSet types) {
  return [types](const Declaration<Elementwise<Binary>>& op) {
    DeclareBroadcasting(op);
    op.Input("A", types, "The first operand.")
        .Input("B", types, "The second operand, of the same type.")
        .Output("C", "The result for each pair of elements.")
        .AllowInPlace("A", "C")
        .AllowInPlace("B", "C");
  };
}

constexpr TypeSet kComparable = kNumber | types::kBool;
constexpr TypeSet kBits = types::kInteger | types::kBool;

DOPPIO_ELEMENTWISE(Add, Binary{kAdd})
    .Doc("Computes A + B.")
    .With(TwoInputs(kNumber))
    .States(AffineForm)
    .States([](const Binary&) { return traits::Addition{}; })
    .States([](const Binary& op) -> std::optional<traits::Int8Form> {
      if (op.broadcast) return std::nullopt;
      return {{.type = "Int8Add",
               .computes = true,
               .all_inputs = true,
               .args = {Argument::Int("numpy_broadcast", 1)}}};
    });
DOPPIO_ELEMENTWISE(Sub, Binary{kSub})
    .Doc("Computes A - B.")
    .With(TwoInputs(kNumber))
    .States(AffineForm);
DOPPIO_ELEMENTWISE(Mul, Binary{kMul})
    .Doc("Computes A * B.")
    .With(TwoInputs(kNumber))
    .States(AffineForm);

DOPPIO_ELEMENTWISE(Div, Binary{kDiv})
    .Doc("Computes A / B. Integers are rounded toward 0, and dividing one by 0 is an error.")
    .With(TwoInputs(kNumber))
    .States(AffineForm);

DOPPIO_ELEMENTWISE(EQ, Binary{kEqual}).Doc("Tests A == B.").With(TwoInputs(kComparable));
DOPPIO_ELEMENTWISE(NE, Binary{kNotEqual}).Doc("Tests A != B.").With(TwoInputs(kComparable));
DOPPIO_ELEMENTWISE(LT, Binary{kLess}).Doc("Tests A < B.").With(TwoInputs(kComparable));
DOPPIO_ELEMENTWISE(LE, Binary{kLessOrEqual}).Doc("Tests A <= B.").With(TwoInputs(kComparable));
DOPPIO_ELEMENTWISE(GT, Binary{kLess, true}).Doc("Tests A > B.").With(TwoInputs(kComparable));
DOPPIO_ELEMENTWISE(GE, Binary{kLessOrEqual, true})
    .Doc("Tests A >= B.")
    .With(TwoInputs(kComparable));

DOPPIO_ELEMENTWISE(And, Binary{kBitwiseAnd})
    .Doc("Tests whether both are true.")
    .With(TwoInputs(types::kBool));

DOPPIO_ELEMENTWISE(Or, Binary{kBitwiseOr})
    .Doc("Tests whether at least one is true.")
    .With(TwoInputs(types::kBool));

DOPPIO_ELEMENTWISE(Xor, Binary{kBitwiseXor})
    .Doc("Tests whether exactly one is true.")
    .With(TwoInputs(types::kBool));

DOPPIO_ELEMENTWISE(BitwiseAnd, Binary{kBitwiseAnd}).Doc("Computes A & B.").With(TwoInputs(kBits));
DOPPIO_ELEMENTWISE(BitwiseOr, Binary{kBitwiseOr}).Doc("Computes A | B.").With(TwoInputs(kBits));
DOPPIO_ELEMENTWISE(BitwiseXor, Binary{kBitwiseXor}).Doc("Computes A ^ B.").With(TwoInputs(kBits));

struct Pow : Binary {
  std::optional<float> exponent{};

  void Configure(Setup& setup) {
    DOPPIO_CHECK(exponent || setup.spec().inputs.size() == 2,
                 "the exponent must be given, as an argument or as a second input");
    Binary::Configure(setup);
  }
  Term Write(Formula& f) const {
    if (f.input_count() == 2) return Binary::Write(f);
    const Term x = f.Input(0);
    if (exponent == 1.0f) return x;
    if (exponent == 2.0f) return f.Apply(kMul, x, x);
    if (exponent == 3.0f) return f.Apply(kCube, x);
    if (exponent == -1.0f) return f.Apply(kReciprocal, x);
    if (exponent == 0.5f) return f.Apply(kSqrt, x);
    if (exponent == -0.5f) return f.Apply(kRsqrt, x);
    return f.Apply(kPow, x, f.ApplyWith(kFill, x, *exponent));
  }
};

DOPPIO_ELEMENTWISE(Pow, Pow{{kPow}})
    .Doc("Raises A to a power.")
    .With(DeclareBroadcasting<Elementwise<Pow>>)
    .Arg("exponent", &Pow::exponent, "The exponent, if there is no second input.")
    .Input("A", types::kFloat, "The bases.")
    .OptionalInput("B", types::kFloat, "The exponents.")
    .Output("C", "The powers.")
    .AllowInPlace("A", "C")
    .AllowInPlace("B", "C");

}  // namespace
}  // namespace doppio::elementwise
