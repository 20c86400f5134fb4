#include "core/platform/fork.h"

#include <pthread.h>

namespace doppio::platform {
namespace {

uint64_t generation = 0;  // Changes only while the child has a single thread.

[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, [] { ++generation; });

}  // namespace

uint64_t ForkGeneration() { return generation; }

}  // namespace doppio::platform
