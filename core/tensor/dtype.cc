#include "doppio/detail/dtype.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <cmath>

namespace doppio {
namespace {

struct NamedDType {
  std::string_view name;
  DType dtype;
};

// The first name of each type is the one shown.
constexpr NamedDType kNames[] = {
    {"float", DType::kFloat},    {"double", DType::kDouble}, {"float16", DType::kHalf},
    {"int8", DType::kInt8},      {"uint8", DType::kUint8},   {"int16", DType::kInt16},
    {"uint16", DType::kUint16},  {"int32", DType::kInt32},   {"int64", DType::kInt64},
    {"bool", DType::kBool},      {"string", DType::kString}, {"float32", DType::kFloat},
    {"float64", DType::kDouble}, {"half", DType::kHalf},     {"byte", DType::kUint8},
};

constexpr const char* kChoices =
    "float, double, float16, int8, uint8, int16, uint16, int32, int64, bool and string";

}  // namespace

Half ToHalf(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffff;
  uint32_t half = 0;
  if (magnitude > 0x7f800000) {
    half = 0x7e00 | ((magnitude >> 13) & 0x3ff);
  } else if (magnitude < 0x38800000) {
    // The result is subnormal, with steps of 2^-24. Floats near 0.5 have the same step, so adding
    // 0.5 rounds correctly.
    half = std::bit_cast<uint32_t>(std::fabs(value) + 0.5f) - std::bit_cast<uint32_t>(0.5f);
  } else {
    const uint32_t rounded = magnitude + 0xfff + ((magnitude >> 13) & 1);
    half = std::min<uint32_t>((rounded - 0x38000000) >> 13, 0x7c00);
  }
  return {static_cast<uint16_t>(((bits >> 16) & 0x8000) | half)};
}

float ToFloat(Half value) {
  const uint32_t magnitude = value.bits & 0x7fffU;
  const float positive = magnitude < 0x400
                             ? static_cast<float>(magnitude) * 0x1p-24f
                             : std::bit_cast<float>((magnitude << 13) +
                                                    (magnitude < 0x7c00 ? 0x38000000 : 0x70000000));
  return (value.bits & 0x8000) != 0 ? -positive : positive;
}

std::string ToString(DType dtype) {
  for (const NamedDType& entry : kNames) {
    if (entry.dtype == dtype) return std::string(entry.name);
  }
  return "undefined";
}

DType ParseDType(std::string_view name) {
  const auto same_letter = [](char given, char known) {
    return std::tolower(static_cast<unsigned char>(given)) == known;
  };
  for (const NamedDType& entry : kNames) {
    if (std::ranges::equal(name, entry.name, same_letter)) return entry.dtype;
  }
  Fail("there is no type ", Quoted(name), "; the types are ", kChoices);
}

DType DTypeFromNumber(int64_t number) {
  constexpr int64_t kByte = 3;
  if (number == kByte) return DType::kUint8;
  for (const NamedDType& entry : kNames) {
    if (static_cast<int64_t>(entry.dtype) == number) return entry.dtype;
  }
  FailAs(ErrorKind::kUnsupported, "data type ", number, " is not supported; the types are ",
         kChoices);
}

}  // namespace doppio
