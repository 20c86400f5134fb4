#include <cmath>

#include "doppio/detail/declaration.h"

// How each type of member is read from an Argument, and shown as a default.

namespace doppio {
namespace {

using Kind = Argument::Kind;

[[noreturn]] void WrongField(const Argument& arg, const char* wanted) {
  constexpr const char* kFields[] = {"no value",  "`i`",    "`f`",
                                     "`s`",       "`ints`", "`floats`",
                                     "`strings`", "`n`",    "a tensor or nets"};
  Fail("it needs ", wanted, " but has ", kFields[static_cast<size_t>(arg.kind)]);
}

int64_t ExactInteger(float value) {
  DOPPIO_CHECK(std::trunc(value) == value && std::fabs(value) < 0x1p63f,
               "it needs an integer, in `i` or `ints`, but is ", value);
  return static_cast<int64_t>(value);
}

float ExactFloat(int64_t value) {
  const auto real = static_cast<float>(value);
  DOPPIO_CHECK(real < 0x1p63f && static_cast<int64_t>(real) == value,
               "it needs a float, in `f` or `floats`, and no float equals ", value);
  return real;
}

void Read(const Argument& arg, Scalar& value) {
  if (arg.kind == Kind::kInt || (arg.kind == Kind::kInts && arg.ints.size() == 1)) {
    const int64_t integer = arg.kind == Kind::kInt ? arg.i : arg.ints[0];
    value = {true, integer, static_cast<double>(integer)};
  } else if (arg.kind == Kind::kFloat || (arg.kind == Kind::kFloats && arg.floats->size() == 1)) {
    value = {false, 0, arg.kind == Kind::kFloat ? arg.f : arg.floats->values<float>()[0]};
  } else {
    WrongField(arg, "one number, in `i` or `f`,");
  }
}

void Read(const Argument& arg, int64_t& value) {
  Scalar scalar;
  Read(arg, scalar);
  value = scalar.is_integer ? scalar.integer : ExactInteger(static_cast<float>(scalar.real));
}

void Read(const Argument& arg, float& value) {
  Scalar scalar;
  Read(arg, scalar);
  value = scalar.is_integer ? ExactFloat(scalar.integer) : static_cast<float>(scalar.real);
}

void Read(const Argument& arg, bool& value) {
  int64_t integer = 0;
  Read(arg, integer);
  value = integer != 0;
}

void Read(const Argument& arg, std::string& value) {
  if (arg.kind != Kind::kString) WrongField(arg, "a string, in `s`,");
  value = arg.s;
}

void Read(const Argument& arg, std::vector<int64_t>& values) {
  values.clear();
  if (arg.kind == Kind::kInts) {
    values = arg.ints;
  } else if (arg.kind == Kind::kFloats) {
    for (const float value : arg.floats->values<float>()) values.push_back(ExactInteger(value));
  } else if (arg.kind == Kind::kInt || arg.kind == Kind::kFloat) {
    Read(arg, values.emplace_back());
  } else if (arg.kind != Kind::kEmpty) {
    WrongField(arg, "integers, in `ints`,");
  }
}

void Read(const Argument& arg, std::vector<float>& values) {
  values.clear();
  if (arg.kind == Kind::kFloats) {
    values.assign(arg.floats->values<float>().begin(), arg.floats->values<float>().end());
  } else if (arg.kind == Kind::kInts) {
    for (const int64_t value : arg.ints) values.push_back(ExactFloat(value));
  } else if (arg.kind == Kind::kInt || arg.kind == Kind::kFloat) {
    Read(arg, values.emplace_back());
  } else if (arg.kind != Kind::kEmpty) {
    WrongField(arg, "floats, in `floats`,");
  }
}

void Read(const Argument& arg, std::vector<std::string>& values) {
  if (arg.kind == Kind::kString) {
    values = {arg.s};
  } else if (arg.kind == Kind::kStrings || arg.kind == Kind::kEmpty) {
    values = arg.strings;
  } else {
    WrongField(arg, "strings, in `strings`,");
  }
}

void Read(const Argument& arg, std::shared_ptr<const NetSpec>& net) {
  if (arg.kind != Kind::kNet) WrongField(arg, "a net, in `n`,");
  net = arg.net;
}

void Read(const Argument& arg, Argument& value) { value = arg; }
void Read(const Argument& arg, const Argument*& value) { value = &arg; }

template <class T>
void Read(const Argument& arg, std::optional<T>& value) {
  Read(arg, value.emplace());
}

std::string Show(bool value) { return value ? "1" : "0"; }
std::string Show(int64_t value) { return Text(value); }
std::string Show(float value) { return Text(value); }
std::string Show(const Scalar& value) {
  return value.is_integer ? Text(value.integer) : Text(value.real);
}
std::string Show(const std::string& value) { return Quoted(value); }
std::string Show(const std::shared_ptr<const NetSpec>&) { return ""; }
std::string Show(const Argument&) { return ""; }
std::string Show(const Argument*) { return ""; }
template <class T>
std::string Show(const std::vector<T>& values) {
  std::vector<std::string> items;
  for (const T& value : values) items.push_back(Show(value));
  return items.empty() ? "" : Text("[", Join(items), "]");
}
template <class T>
std::string Show(const std::optional<T>& value) {
  return value ? Show(*value) : "";
}

template <class T>
const ArgCodec* MakeCodec(const char* type_name) {
  static const ArgCodec codec{
      type_name, [](const Argument& arg, void* member) { Read(arg, *static_cast<T*>(member)); },
      [](const void* member) { return Show(*static_cast<const T*>(member)); }};
  return &codec;
}

}  // namespace

#define DOPPIO_CODEC(T, type_name)           \
  template <>                                \
  DOPPIO_API const ArgCodec* CodecFor<T>() { \
    return MakeCodec<T>(type_name);          \
  }
#define DOPPIO_CODECS(T, type_name) \
  DOPPIO_CODEC(T, type_name) DOPPIO_CODEC(std::optional<T>, type_name)

DOPPIO_CODECS(bool, "0 or 1")
DOPPIO_CODECS(int64_t, "int")
DOPPIO_CODECS(float, "float")
DOPPIO_CODECS(Scalar, "int or float")
DOPPIO_CODECS(std::string, "string")
DOPPIO_CODECS(std::vector<int64_t>, "ints")
DOPPIO_CODECS(std::vector<float>, "floats")
DOPPIO_CODECS(std::vector<std::string>, "strings")
DOPPIO_CODEC(std::shared_ptr<const NetSpec>, "net")
DOPPIO_CODEC(std::optional<Argument>, "any")
DOPPIO_CODEC(const Argument*, "any")

// It reads the name; the loader, which has the list of choices, turns that into the value.
const ArgCodec* internal::ChoiceCodec() { return CodecFor<std::string>(); }

}  // namespace doppio
