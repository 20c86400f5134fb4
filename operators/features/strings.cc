#include <algorithm>
#include <array>
#include <charconv>
#include <string>
#include <string_view>
#include <type_traits>

#include "doppio/operator.h"

namespace doppio {
namespace {

enum class Part : uint8_t { kStart, kEnd, kWhole };

// Up to `length` bytes from that end of the text.
std::string_view PartOf(std::string_view text, Part part, size_t length) {
  if (part == Part::kWhole || length >= text.size()) return text;
  return text.substr(part == Part::kStart ? 0 : text.size() - length, length);
}

struct StringMatch {
  Part part = Part::kWhole;
  std::string text{};

  void Infer(InferContext& ctx) const { ctx.SetOutput(0, DType::kBool, ctx.InputShape(0)); }
  void Run(OpContext& ctx) const {
    std::ranges::transform(
        ctx.Input<std::string>(0), ctx.Output<bool>(0).begin(),
        [&](const std::string& x) { return PartOf(x, part, text.size()) == text; });
  }
};

void DeclareMatch(const Declaration<StringMatch>& op) {
  op.Input("strings", types::kString, "Compared byte by byte.")
      .Output("matches", "bool, in the same shape.");
}

DOPPIO_OPERATOR_AS(StringStartsWith, StringMatch{Part::kStart})
    .Doc("Tests whether each string starts with a prefix.")
    .Arg("prefix", &StringMatch::text, "The prefix.")
    .With(DeclareMatch);

DOPPIO_OPERATOR_AS(StringEndsWith, StringMatch{Part::kEnd})
    .Doc("Tests whether each string ends with a suffix.")
    .Arg("suffix", &StringMatch::text, "The suffix.")
    .With(DeclareMatch);

DOPPIO_OPERATOR_AS(StringEquals, StringMatch{Part::kWhole})
    .Doc("Tests whether each string equals a text.")
    .Arg("text", &StringMatch::text, "The text.")
    .With(DeclareMatch);

struct StringCut {
  Part part = Part::kStart;
  int64_t length = 3;

  void Validate() const {
    DOPPIO_CHECK(length >= 0, "length must not be negative, but is ", length);
  }
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, ctx.InputType(0)); }
  void Run(OpContext& ctx) const {
    std::ranges::transform(ctx.Input<std::string>(0), ctx.Output<std::string>(0).begin(),
                           [&](const std::string& x) { return PartOf(x, part, length); });
  }
};

void DeclareCut(const Declaration<StringCut>& op) {
  op.Arg("length", &StringCut::length, "The most bytes to keep.")
      .Input("strings", types::kString, "Any shape.")
      .Output("parts", "Strings, in the same shape.");
}

DOPPIO_OPERATOR_AS(StringPrefix, StringCut{Part::kStart})
    .Doc("Keeps the first bytes of each string.")
    .With(DeclareCut);

DOPPIO_OPERATOR_AS(StringSuffix, StringCut{Part::kEnd})
    .Doc("Keeps the last bytes of each string.")
    .With(DeclareCut);

// Formats as a C++ stream does, since Caffe2 uses one.
template <class T>
void AppendItem(const T& item, std::string& text) {
  std::array<char, 32> digits;
  char *const begin = digits.data(), *const end = begin + digits.size();
  if constexpr (std::is_same_v<T, std::string>) {
    text += item;
  } else if constexpr (sizeof(T) == 1) {
    text += static_cast<char>(std::is_same_v<T, bool> ? '0' + item : item);
  } else if constexpr (std::is_integral_v<T>) {
    text.append(begin, std::to_chars(begin, end, item).ptr - begin);
  } else {
    text.append(begin, std::to_chars(begin, end, item, std::chars_format::general, 6).ptr - begin);
  }
}

struct StringJoin {
  std::string delimiter = ",";
  int64_t axis = 0;

  void Validate() const {
    DOPPIO_CHECK(axis == 0 || axis == 1, "axis must be 0 or 1, but is ", axis);
  }
  void Infer(InferContext& ctx) const {
    const Shape& shape = ctx.InputShape(0);
    DOPPIO_CHECK(shape.rank() > axis && shape.rank() <= 2, "with axis ", axis, ", expected a ",
                 axis == 0 ? "vector or a " : "", "matrix but got ", shape);
    DOPPIO_CHECK(shape.size() > 0, "there is nothing to join in ", shape);
    ctx.SetOutput(0, DType::kString, {shape[static_cast<int>(axis)]});
  }
  void Run(OpContext& ctx) const {
    const std::span<std::string> joined = ctx.Output<std::string>(0);
    for (std::string& text : joined) text.clear();
    const auto join = [&]<class T>(const T&) {
      const std::span<const T> items = ctx.Input<T>(0);
      const auto rows = static_cast<size_t>(ctx.InputShape(0)[0]), columns = items.size() / rows;
      for (size_t row = 0; row < rows; ++row) {
        for (size_t column = 0; column < columns; ++column) {
          std::string& text = joined[axis == 0 ? row : column];
          AppendItem(items[row * columns + column], text);
          text += delimiter;
        }
      }
    };
    Dispatch<float, double, bool, int8_t, uint8_t, int16_t, uint16_t, int32_t, int64_t,
             std::string>(ctx.InputType(0).dtype, join);
  }
};

DOPPIO_OPERATOR(StringJoin)
    .Doc(
        "Prints each row or column as one string. Floats print as %g does, and 8-bit integers as "
        "bytes.")
    .Arg("delimiter", &StringJoin::delimiter, "Follows every item, the last one too.")
    .Arg("axis", &StringJoin::axis, "0 gives a string for each row, and 1 for each column.")
    .Input("items",
           types::kInteger | types::kFloat | types::kDouble | types::kBool | types::kString,
           "A matrix. A vector is one column.")
    .Output("strings", "A vector.");

}  // namespace
}  // namespace doppio
