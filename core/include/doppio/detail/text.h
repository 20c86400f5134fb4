#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "doppio/detail/export.h"

namespace doppio {

// "[2, 3]".
DOPPIO_API std::string ToString(std::span<const int64_t> numbers);

// One part of a message: text, a number, or anything that has a ToString overload. It refers to its
// source, and formats it only on request, which keeps checks out of the way of hot code.
class DOPPIO_API Piece {
 public:
  template <class T>
  explicit Piece(const T& value) {
    if constexpr (std::convertible_to<const T&, std::string_view>) {
      const std::string_view text = value;
      object_ = text.data();
      bits_ = text.size();
    } else if constexpr (std::same_as<T, char>) {
      object_ = &value;
      bits_ = 1;
    } else if constexpr (std::integral<T>) {
      kind_ = std::signed_integral<T> ? Kind::kSigned : Kind::kUnsigned;
      bits_ = static_cast<uint64_t>(+value);
    } else if constexpr (std::floating_point<T>) {
      kind_ = std::same_as<T, float> ? Kind::kFloat : Kind::kDouble;
      real_ = static_cast<double>(value);
    } else {
      kind_ = Kind::kObject;
      object_ = &value;
      format_ = [](const void* object) -> std::string {
        return ToString(*static_cast<const T*>(object));
      };
    }
  }

  void AppendTo(std::string& text) const;

 private:
  enum class Kind : uint8_t { kText, kSigned, kUnsigned, kFloat, kDouble, kObject };
  Kind kind_ = Kind::kText;
  const void* object_ = nullptr;
  union {
    uint64_t bits_;
    double real_;
    std::string (*format_)(const void*);
  };
};

DOPPIO_API std::string Concatenate(std::initializer_list<Piece> pieces);

// Text("rank ", 3, " for ", shape) is "rank 3 for [2, 3]".
template <class... Parts>
std::string Text(const Parts&... parts) {
  return Concatenate({Piece(parts)...});
}

// The name in double quotes, with control characters escaped.
DOPPIO_API std::string Quoted(std::string_view name);

// "a, b, c".
DOPPIO_API std::string Join(std::span<const std::string> items, std::string_view separator = ", ");

// The candidate that `name` is most likely a misspelling of, or an empty string if none is close.
DOPPIO_API std::string Nearest(std::string_view name, std::span<const std::string> candidates);

// "; did you mean "Clip"?", or an empty string.
DOPPIO_API std::string Suggestion(std::string_view name, std::span<const std::string> candidates);

}  // namespace doppio
