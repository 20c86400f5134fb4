#pragma once

#include <cstdint>
#include <functional>

#include "doppio/run_options.h"
#include "python/native/binding.h"

// Work without the GIL, and runs that Ctrl-C can end.

namespace doppio::python {

// Calls `work`, which must not touch Python objects, while other Python threads run.
void WithoutGil(const std::function<void()>& work);

// Runs Python's signal handlers, and throws what they raise. It needs the GIL.
void CheckSignals();

// With a deadline `timeout` seconds from now, unless that is infinite.
RunOptions OptionsWithTimeout(double timeout);

// Runs one net without the GIL, such that a signal handler which raises also ends the run.
//
// Python calls handlers only on its main thread, and only when that thread asks. So a run that may
// be long moves to another thread while the main one waits and asks. That takes tens of
// microseconds, which a run is spared once a request of its size has proved to be quick.
// All members need the GIL.
class Interruptible {
 public:
  // `loops` says that the time may depend on the inputs' values and not only on their size. Sizes
  // up to `quick_size` are taken to be quick from the start.
  explicit Interruptible(bool loops = false, int64_t quick_size = -1)
      : loops_(loops), quick_size_(quick_size) {}

  // `size` is the number of elements in the inputs.
  void Run(int64_t size, const RunOptions& options,
           const std::function<void(const RunOptions&)>& run);

 private:
  bool loops_;
  int64_t quick_size_;
};

}  // namespace doppio::python
