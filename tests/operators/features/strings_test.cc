#include <gtest/gtest.h>

#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

using namespace std::string_literals;

Tensor Strings(const std::vector<std::string>& values) {
  return MakeTensor<std::string>({std::ssize(values)}, values);
}

TEST(StringsTest, MatchesBytes) {
  const auto expect = [](const char* type, const char* arg, const Tensor& matches) {
    OpTester(type)
        .Arg(Argument::String(arg, "a\0"s))
        .Input("x", Strings({"a\0b"s, "ba\0"s, "a\0"s, "a"}))
        .Expect("y", matches);
  };
  expect("StringStartsWith", "prefix", Tensor::From<bool>({true, false, true, false}, {4}));
  expect("StringEndsWith", "suffix", Tensor::From<bool>({false, true, true, false}, {4}));
  expect("StringEquals", "text", Tensor::From<bool>({false, false, true, false}, {4}));
}

TEST(StringsTest, CutsAtMostALength) {
  const Tensor x = Strings({"abcde", "ab", ""});
  OpTester("StringPrefix").Input("x", x).Expect("y", Strings({"abc", "ab", ""}));
  OpTester("StringSuffix").Input("x", x).Expect("y", Strings({"cde", "ab", ""}));
}

TEST(StringsTest, JoinsRowsOrColumns) {
  const Tensor x = Tensor::From<float>({1, 0.25, 1234567, -kInf}, {2, 2});
  OpTester("StringJoin").Input("x", x).Expect("y", Strings({"1,0.25,", "1.23457e+06,-inf,"}));
  OpTester("StringJoin")
      .Arg("axis", 1)
      .Arg("delimiter", " ")
      .Input("x", x)
      .Expect("y", Strings({"1 1.23457e+06 ", "0.25 -inf "}));
}

}  // namespace
}  // namespace doppio
