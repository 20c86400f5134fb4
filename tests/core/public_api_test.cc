// What a serving program sees. This file must include no other header of Doppio's.

#include <gtest/gtest.h>

#include "doppio/doppio.h"
#include "doppio/net.h"
#include "doppio/predictor.h"
#include "doppio/profiler.h"
#include "doppio/thread_pool.h"
#include "doppio/workspace.h"

// These do not compile if the headers so much as declare the executor's records.
namespace doppio::internal {
using Slot = void;
using Call = void;
}  // namespace doppio::internal

namespace doppio {
namespace {

template <class T>
constexpr bool kHasData = requires(T& object) { object.data(); };
template <class T>
constexpr bool kHasProgram = requires(T& object) { object.program(); };
template <class T>
constexpr bool kHasScheduler = requires(T& object) { object.scheduler(); };
template <class T>
constexpr bool kIsDefined = requires { sizeof(T); };

TEST(PublicApiTest, ShowsNothingOfTheExecutor) {
  EXPECT_TRUE(kHasData<std::string>);
  EXPECT_FALSE(kHasData<Workspace>);
  EXPECT_FALSE(kHasProgram<Net>);
  EXPECT_FALSE(kHasScheduler<ThreadPool>);
  EXPECT_FALSE(kIsDefined<Workspace::Data>);
  EXPECT_FALSE(kIsDefined<internal::Program>);
  EXPECT_FALSE(kIsDefined<Graph>);
}

}  // namespace
}  // namespace doppio
