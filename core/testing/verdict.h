#pragma once

#include <functional>
#include <source_location>
#include <string>
#include <string_view>

#include "doppio/testing/op_tester.h"

namespace doppio {

// Each describes what is wrong, or returns an empty string.
std::string WhyNotNear(const Tensor& got, const Tensor& want, Tolerance tolerance);
std::string WhyNotThrown(const std::function<void()>& action, std::string_view text);

// One expectation that is checked in several ways, and fails the test at most once.
class Verdict {
 public:
  explicit Verdict(std::source_location where) : where_(where) {}

  // Reports `failure` after `context`, unless it is empty or is not the first.
  void Add(const std::string& failure, const std::string& context = "");

 private:
  std::source_location where_;
  bool failed_ = false;
};

}  // namespace doppio
