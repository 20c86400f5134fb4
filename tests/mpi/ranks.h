#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "doppio/doppio.h"
#include "doppio/mpi_session.h"

// Every rank runs every test, and so none may return early on its own.

namespace doppio {

// Null in a process that was started alone.
extern std::unique_ptr<MpiSession> session;

// A workspace with two threads, the same seed and stream on all ranks, and a blob "world".
class RanksTest : public testing::Test {
 protected:
  RanksTest();

  void Run(OpSpec op) { workspace.RunOperatorOnce(std::move(op)); }
  void Feed(const char* name, const std::vector<float>& values) {
    workspace.Feed(name, Tensor::From<float>(values, {std::ssize(values)}));
  }
  // Compares types, and values exactly.
  void Expect(const char* name, const Tensor& expected) const;
  void Expect(const char* name, const std::vector<float>& values) const {
    Expect(name, Tensor::From<float>(values, {std::ssize(values)}));
  }
  // Also recovers, and checks that the world works again.
  void ExpectFailure(const std::function<void()>& work, const std::string& message);
  void ExpectFailure(const OpSpec& op, const std::string& message) {
    ExpectFailure([&] { Run(op); }, message);
  }

  const int rank = session ? session->rank() : 0;
  const int size = session ? session->size() : 1;
  const int last = size - 1;
  const float ranks = static_cast<float>(size), own = static_cast<float>(rank);
  const float rank_sum = ranks * (ranks - 1) / 2;
  Workspace workspace;
};

inline Argument Int(const char* name, int64_t value) { return Argument::Int(name, value); }

// The message of the Error that `work` throws, or "no error".
std::string ErrorOf(const std::function<void()>& work);

}  // namespace doppio
