#include "operators/fill/argument_values.h"

#include <cmath>
#include <limits>

namespace doppio {
namespace {

using Kind = Argument::Kind;

template <class T, class From>
T Convert(From value, const std::string& name) {
  if constexpr (std::is_same_v<T, Half>) {
    return ToHalf(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(value);
  } else if constexpr (std::is_floating_point_v<From>) {
    DOPPIO_CHECK(value == std::trunc(value) && value >= -0x1p63F && value < 0x1p63F, name,
                 " holds ", value, ", which is not of type ", DTypeOf<T>());
    return Convert<T>(static_cast<int64_t>(value), name);
  } else {
    const auto narrow = static_cast<T>(value);
    DOPPIO_CHECK(static_cast<int64_t>(narrow) == value, name, " holds ", value,
                 ", which is not of type ", DTypeOf<T>());
    return narrow;
  }
}

template <class From>
Tensor FromNumbers(std::span<const From> numbers, DType dtype, const std::string& name) {
  DOPPIO_CHECK(dtype != DType::kString, name, " must hold strings but holds numbers");
  Tensor tensor(dtype, {std::ssize(numbers)});
  DispatchNumeric(dtype, [&]<class T>(T) {
    T* to = tensor.mutable_values<T>().data();
    for (const From number : numbers) *to++ = Convert<T>(number, name);
  });
  return tensor;
}

Tensor FromStrings(std::span<const std::string> strings, DType dtype, const std::string& name) {
  if (dtype == DType::kString) return Tensor::From<std::string>(strings, {std::ssize(strings)});
  DOPPIO_CHECK(dtype == DType::kUint8 && strings.size() == 1, name, " must hold values of type ",
               dtype, " but holds ", strings.size(), " strings");
  const std::string& bytes = strings[0];
  return Tensor::Borrow(std::as_bytes(std::span(bytes)), {dtype, {std::ssize(bytes)}}).Clone();
}

}  // namespace

Tensor ArgumentValues(const Argument& arg, DType dtype) {
  switch (arg.kind) {
    case Kind::kEmpty:
      return Tensor(dtype, {0});
    case Kind::kInt:
      return FromNumbers<int64_t>({&arg.i, 1}, dtype, arg.name);
    case Kind::kInts:
      return FromNumbers<int64_t>(arg.ints, dtype, arg.name);
    case Kind::kFloat:
      return FromNumbers<float>({&arg.f, 1}, dtype, arg.name);
    case Kind::kFloats:
      if (dtype == DType::kFloat) return *arg.floats;
      return FromNumbers(arg.floats->values<float>(), dtype, arg.name);
    case Kind::kString:
      return FromStrings({&arg.s, 1}, dtype, arg.name);
    case Kind::kStrings:
      return FromStrings(arg.strings, dtype, arg.name);
    case Kind::kNet:
    case Kind::kOther:
      break;
  }
  Fail(arg.name, " must hold numbers or strings but holds nets or tensors");
}

DType ArgumentDType(const Argument& arg) {
  if (arg.kind == Kind::kString) return ParseDType(arg.s);
  DOPPIO_CHECK(arg.kind == Kind::kInt, arg.name, " must be a type's number or its name");
  return DTypeFromNumber(arg.i);
}

Tensor FillValue(const std::optional<Argument>& value_arg, const std::optional<Argument>& dtype_arg,
                 DType dtype) {
  if (dtype_arg) {
    dtype = ArgumentDType(*dtype_arg);
  } else if (dtype == DType::kUndefined) {
    dtype = value_arg && value_arg->kind == Argument::Kind::kInt ? DType::kInt64 : DType::kFloat;
  }
  const Argument zero =
      dtype == DType::kString ? Argument::String("value", "") : Argument::Int("value", 0);
  Tensor value = ArgumentValues(value_arg.value_or(zero), dtype);
  DOPPIO_CHECK(value.size() == 1, "value must be one element but has ", value.size());
  return value;
}

}  // namespace doppio
