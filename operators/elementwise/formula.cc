#include "operators/elementwise/formula.h"

#include <utility>
#include <vector>

namespace doppio::elementwise {
namespace {

// What a transcendental function costs, in units of an addition.
constexpr int kTranscendentalFlops = 30;

std::vector<std::pair<const std::type_info*, Writer>>& Writers() {
  static std::vector<std::pair<const std::type_info*, Writer>> writers;
  return writers;
}

}  // namespace

AxisSet VaryingAxes(const Shape& shape, int first) {
  AxisSet axes = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != 1) axes |= AxisSet{1} << (first + axis);
  }
  return axes;
}

std::string Formula::Describe(int i) const {
  // A part has passed its checks alone before it is fused, and so never needs a message.
  return Text(Quoted(ctx_.InputName(i)), " is ", InputType(i));
}

void Formula::ExpectSameDType(int i, int j) const {
  DOPPIO_CHECK(InputType(i).dtype == InputType(j).dtype, "the inputs must be of one type, but ",
               Describe(i), " and ", Describe(j));
}

void Formula::ExpectSameType(int i, int j) const {
  ExpectSameDType(i, j);
  DOPPIO_CHECK(InputShape(i) == InputShape(j), "the inputs must be of one shape, but ", Describe(i),
               " and ", Describe(j));
}

Term Formula::Input(int i) const {
  Term term = part_ < 0 ? Term{.kind = Term::Kind::kInput, .index = i} : sources_[i];
  term.dtype = InputType(i).dtype;
  term.element_bytes = static_cast<uint8_t>(SizeOf(term.dtype));
  return term;
}

Term Formula::Single(int i) const {
  Term term = Input(i);
  if (term.kind == Term::Kind::kInput) term.kind = Term::Kind::kSingle;
  return term;
}

Term Formula::Broadcast(int i, AxisSet axes) const {
  const Term term = Input(i);
  if (InputShape(i).size() == shape_.size()) return term;
  return program_.Broadcast(term.index, term.dtype, axes);
}

std::array<Term, 3> Formula::BroadcastTogether(int count) {
  int longest = 0;
  for (int i = 1; i < count; ++i) {
    if (InputShape(i).rank() > InputShape(longest).rank()) longest = i;
  }
  shape_ = InputShape(longest);
  for (int i = 0; i < count; ++i) {
    const Shape& shape = InputShape(i);
    for (int axis = 0; i != longest && axis < shape.rank(); ++axis) {
      int64_t& dim = shape_[shape_.rank() - shape.rank() + axis];
      DOPPIO_CHECK(dim == shape[axis] || dim == 1 || shape[axis] == 1,
                   "the shapes cannot be broadcast together: ", Describe(0), " and ", Describe(1),
                   count > 2 ? " and " + Describe(2) : "");
      if (dim == 1) dim = shape[axis];
    }
  }
  std::array<Term, 3> terms;
  for (int i = 0; i < count; ++i) {
    terms[i] = Broadcast(i, VaryingAxes(InputShape(i), shape_.rank() - InputShape(i).rank()));
  }
  return terms;
}

Term Formula::Apply(Function function, const std::array<Term, 3>& operands,
                    const kernels::Coefficients& coefficients) const {
  const DType dtype = operands[0].dtype;
  if (IsTranscendental(function)) {
    return program_.AddStep(kernels::FindTranscendental(function, dtype), dtype, operands,
                            coefficients, kTranscendentalFlops, cpu::Subnormals::kFlush);
  }
  const Term result =
      program_.AddStep(kernels::FindArithmetic(function, dtype),
                       IsComparison(function) ? DType::kBool : dtype, operands, coefficients, 1);
  if (operands[1].kind == Term::Kind::kBroadcast && dtype == DType::kFloat) {
    if (const auto by_rows = kernels::FindArithmeticByRows(function)) program_.OfferRows(by_rows);
  }
  return result;
}

Term Formula::Convert(Term x, DType to) const {
  const auto step = [this](Term from, DType dtype) {
    if (from.dtype == dtype) return from;
    return program_.AddStep(kernels::FindConversion(from.dtype, dtype), dtype, {from}, {}, 1);
  };
  if (x.dtype != to && !kernels::HasShortcut(x.dtype, to)) {
    x = step(x, kernels::WideType(x.dtype));
    if (to != DType::kBool) x = step(x, kernels::WideType(to));
  }
  return step(x, to);
}

void Formula::Finish(Term result) const {
  if (!program_.IsLastResult(result)) result = Apply(Function::kCopy, result);
  if (part_ < 0) ctx_.SetOutput(0, result.dtype, shape_);
  program_.Finish(ctx_, shape_);
}

Writer FindWriter(const std::type_info& type) {
  for (const auto& [known, writer] : Writers()) {
    if (*known == type) return writer;
  }
  return nullptr;
}

void RegisterWriter(const std::type_info& type, Writer writer) {
  if (FindWriter(type) == nullptr) Writers().emplace_back(&type, writer);
}

void InferAlone(const InferContext& ctx, const void* op, Writer writer) {
  Program& program = ctx.State<Program>();
  program.Clear();
  Formula formula(ctx, program);
  formula.Finish(writer(op, formula));
}

}  // namespace doppio::elementwise
