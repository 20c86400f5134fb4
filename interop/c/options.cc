#include <algorithm>
#include <chrono>
#include <memory>

#include "doppio/plugin.h"
#include "interop/c/handles.h"

using doppio::c::Guard;
using doppio::c::Make;
using doppio::c::NotNull;

namespace {

template <class F>
doppio_error* Change(doppio_options* options, const F& change) noexcept {
  return Guard([&] { change(*NotNull(options, "options")); });
}

}  // namespace

doppio_error* doppio_options_new(doppio_options** options) {
  return Make(options, [] { return doppio_options{}; });
}

void doppio_options_free(doppio_options* options) { delete options; }

doppio_error* doppio_options_set_init_net(doppio_options* options, const char* path) {
  return Change(options, [&](doppio_options& o) { o.paths.init_net = NotNull(path, "path"); });
}

doppio_error* doppio_options_add_weights(doppio_options* options, const char* path) {
  return Change(options,
                [&](doppio_options& o) { o.paths.weights.emplace_back(NotNull(path, "path")); });
}

doppio_error* doppio_options_allow_partial_weights(doppio_options* options) {
  return Change(options, [](doppio_options& o) { o.value.partial_weights = true; });
}

doppio_error* doppio_options_expect_input(doppio_options* options, const char* name) {
  return Change(options, [&](doppio_options& o) {
    o.value.expected_inputs.push_back({NotNull(name, "name")});
  });
}

doppio_error* doppio_options_add_output(doppio_options* options, const char* name) {
  return Change(options,
                [&](doppio_options& o) { o.value.outputs.emplace_back(NotNull(name, "name")); });
}

doppio_error* doppio_options_set_threads(doppio_options* options, int32_t threads) {
  return Change(options, [&](doppio_options& o) {
    o.value.workspace.pool = std::make_shared<doppio::ThreadPool>(threads);
  });
}

doppio_error* doppio_options_set_seed(doppio_options* options, uint64_t seed) {
  return Change(options, [&](doppio_options& o) { o.value.workspace.seed = seed; });
}

doppio_error* doppio_load_plugin(const char* path) {
  return Guard([&] { doppio::LoadPlugin(NotNull(path, "path")); });
}

doppio_error* doppio_run_options_new(int64_t timeout_us, doppio_run_options** options) {
  return Make(options, [&] {
    doppio_run_options made;
    made.value.stop = made.stop.get_token();
    constexpr int64_t kLongest = int64_t{1} << 51;  // 71 years: the clock would overflow at 292.
    if (timeout_us >= 0) {
      made.value.deadline = std::chrono::steady_clock::now() +
                            std::chrono::microseconds(std::min(timeout_us, kLongest));
    }
    return made;
  });
}

void doppio_run_options_cancel(doppio_run_options* options) {
  if (options != nullptr) options->stop.request_stop();
}

void doppio_run_options_free(doppio_run_options* options) { delete options; }
