#include "python/native/running.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <exception>
#include <future>
#include <optional>
#include <stop_token>
#include <thread>

namespace doppio::python {
namespace {

using Clock = std::chrono::steady_clock;
using RunFunction = std::function<void(const RunOptions&)>;

constexpr std::chrono::milliseconds kSignalInterval{20};
constexpr std::chrono::milliseconds kQuick{100};  // A wait that nobody minds after Ctrl-C.

uint64_t main_thread = 0;

// While the interpreter exits, Python before 3.14 ends a daemon thread that asks for the GIL by
// unwinding its stack, which would abort the process at the first noexcept function. The thread
// sleeps here instead, as it does in later versions.
void TakeGil(PyThreadState* state) {
  struct SleepIfUnwound {
    bool unwound = true;
    ~SleepIfUnwound() {
      while (unwound) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } guard;
  PyEval_RestoreThread(state);
  guard.unwound = false;
}

// Asks a run to stop once a signal handler has raised. As an observer it asks between steps.
class SignalWatch : public Observer {
 public:
  // For the main thread, while it does not hold the GIL.
  void Poll() {
    if (raised_) return;
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() == 0) return;
    raised_.emplace();
    stop_.request_stop();
  }

  void OnStep(const StepEvent& event) override {
    if (PyThread_get_thread_ident() != thread_ || event.end < next_poll_) return;
    next_poll_ = event.end + kSignalInterval;
    Poll();
  }

  // What a handler has raised takes the place of the run's own result or error.
  void Run(RunOptions options, const RunFunction& run, bool on_another_thread) {
    options.stop = stop_.get_token();
    try {
      WithoutGil([&] {
        if (!on_another_thread) {
          options.observer = this;
          return run(options);
        }
        std::future<void> done = std::async(std::launch::async, [&] { run(options); });
        while (done.wait_for(kSignalInterval) != std::future_status::ready) Poll();
        done.get();
      });
    } catch (const std::exception&) {
      if (!raised_) throw;
    }
    if (raised_) throw std::move(*raised_);
  }

 private:
  const uint64_t thread_ = main_thread;
  Clock::time_point next_poll_ = Clock::now() + kSignalInterval;
  std::stop_source stop_;
  std::optional<nb::python_error> raised_;
};

}  // namespace

void WithoutGil(const std::function<void()>& work) {
  PyThreadState* const state = PyEval_SaveThread();
  std::exception_ptr error;
  try {
    work();
  } catch (...) {
    error = std::current_exception();
  }
  TakeGil(state);
  if (error) std::rethrow_exception(error);
}

void CheckSignals() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

RunOptions OptionsWithTimeout(double timeout) {
  constexpr double kLongest = 1e9;  // The clock would overflow at ten times this.
  if (timeout > kLongest) return {};
  if (std::isnan(timeout)) FailAs(ErrorKind::kInvalidInput, "the timeout is not a number");
  const std::chrono::duration<double> seconds(std::max(timeout, 0.0));
  return {.deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(seconds)};
}

void Interruptible::Run(int64_t size, const RunOptions& options, const RunFunction& run) {
  if (PyThread_get_thread_ident() != main_thread) return WithoutGil([&] { run(options); });
  const bool quick = size <= quick_size_;
  if (quick && !loops_) return WithoutGil([&] { run(options); });
  const Clock::time_point start = Clock::now();
  SignalWatch().Run(options, run, !quick || options.observer != nullptr);
  const Clock::duration time = Clock::now() - start;
  if (time < kQuick) {
    // Four times the size is quick too if that holds even for a quadratic cost.
    quick_size_ = std::max(quick_size_, 16 * time < kQuick ? 4 * size : size);
  } else if (quick) {
    quick_size_ = -1;
  }
}

void BindRunning(nb::module_& module) {
  module.def("set_main_thread", [](uint64_t ident) { main_thread = ident; });
}

}  // namespace doppio::python
