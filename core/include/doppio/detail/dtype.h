#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include "doppio/error.h"

namespace doppio {

// An IEEE 754 binary16 number.
struct Half {
  uint16_t bits = 0;
  bool operator==(const Half&) const = default;
};

DOPPIO_API Half ToHalf(float value);  // Rounds to nearest, ties to even.
DOPPIO_API float ToFloat(Half value);

// Element types. The numbers are those of Caffe2's TensorProto.DataType.
enum class DType : uint8_t {
  kUndefined = 0,
  kFloat = 1,
  kInt32 = 2,
  kString = 4,
  kBool = 5,
  kUint8 = 6,
  kInt8 = 7,
  kUint16 = 8,
  kInt16 = 9,
  kInt64 = 10,
  kHalf = 12,
  kDouble = 13,
};

// "float", "double", "float16", "int32", "uint8", "bool", "string" and so on.
DOPPIO_API std::string ToString(DType dtype);
// The inverse of ToString, in either case; also "float32", "float64", "half" and "byte".
DOPPIO_API DType ParseDType(std::string_view name);
// From a TensorProto.DataType number. BYTE is uint8. Throws for types that Doppio lacks.
DOPPIO_API DType DTypeFromNumber(int64_t number);

template <class T>
consteval DType DTypeOf() {
  using U = std::remove_cv_t<T>;
  if (std::is_same_v<U, float>) return DType::kFloat;
  if (std::is_same_v<U, double>) return DType::kDouble;
  if (std::is_same_v<U, Half>) return DType::kHalf;
  if (std::is_same_v<U, bool>) return DType::kBool;
  if (std::is_same_v<U, int8_t>) return DType::kInt8;
  if (std::is_same_v<U, uint8_t>) return DType::kUint8;
  if (std::is_same_v<U, int16_t>) return DType::kInt16;
  if (std::is_same_v<U, uint16_t>) return DType::kUint16;
  if (std::is_same_v<U, int32_t>) return DType::kInt32;
  if (std::is_same_v<U, int64_t>) return DType::kInt64;
  if (std::is_same_v<U, std::string>) return DType::kString;
  throw Error("not an element type");
}

// Bytes per element; 0 for kUndefined.
constexpr size_t SizeOf(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kInt8:
    case DType::kUint8:
      return 1;
    case DType::kHalf:
    case DType::kInt16:
    case DType::kUint16:
      return 2;
    case DType::kFloat:
    case DType::kInt32:
      return 4;
    case DType::kDouble:
    case DType::kInt64:
      return 8;
    case DType::kString:
      return sizeof(std::string);
    case DType::kUndefined:
      break;
  }
  return 0;
}

// Calls `f(T{})` for the listed type T that `dtype` stands for, and throws if there is none:
//   Dispatch<float, int32_t>(x.dtype(), [&]<class T>(T) { Negate(x.values<T>(), ...); });
template <class... Ts, class F>
void Dispatch(DType dtype, F&& f) {
  const bool found = ((dtype == DTypeOf<Ts>() && (f(Ts{}), true)) || ...);
  DOPPIO_CHECK(found, "the type ", dtype, " is not supported here");
}

// Dispatch over every type but string.
template <class F>
void DispatchNumeric(DType dtype, F&& f) {
  Dispatch<float, double, Half, bool, int8_t, uint8_t, int16_t, uint16_t, int32_t, int64_t>(dtype,
                                                                                            f);
}

}  // namespace doppio
