// Latency and memory of a service under load. docs/reliability.md has the figures.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <ctime>
#include <memory>
#include <thread>
#include <vector>

#include "benchmarks/measurement.h"
#include "benchmarks/resnet.h"

namespace doppio {
namespace {

using namespace std::chrono_literals;

PredictorOptions OnNewPool() {
  return {.workspace = {.pool = std::make_shared<ThreadPool>(ThreadPool::Default()->threads())}};
}

// Runs ResNet-50 requests one after another while it lives.
class LargeRequests {
 public:
  explicit LargeRequests(const PredictorOptions& options) : model_(ResNet50(), options) {}
  ~LargeRequests() {
    done_ = true;
    thread_.join();
  }

 private:
  const Predictor model_;
  std::atomic<bool> done_{false};
  std::thread thread_{[this] {
    for (const TensorMap images = Images(1); !done_;) model_.Run(images);
  }};
};

double Rounded(double value) { return std::round(value * 100) / 100; }

double Percentile(std::vector<double>& values, size_t percent) {
  std::ranges::sort(values);
  return Rounded(values[(values.size() - 1) * percent / 100]);
}

void Latency() {
  for (const int64_t batch : {16, 1024}) {
    const TensorMap request = Request(batch);
    std::vector<double> times[2];
    for (int round = 0; round < 4; ++round) {
      const bool shared = round % 2 == 1;
      const PredictorOptions options = OnNewPool();
      const LargeRequests load(shared ? options : OnNewPool());
      const Predictor ranker = Ranker(0, options);
      for (int i = 0; i < 1500; ++i) {
        times[shared ? 1 : 0].push_back(Microseconds([&] { ranker.Run(request); }));
        std::this_thread::sleep_for(500us);
      }
    }
    for (const size_t percent : {50, 99}) {
      const double apart = Percentile(times[0], percent), shared = Percentile(times[1], percent);
      Say("ranker of ", batch, " rows, percentile ", percent, ": ", apart,
          " us with separate pools, ", shared, " us with one, ratio ", Rounded(shared / apart));
    }
  }
}

double ThreadMilliseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
}

// Gives each of many requests 5 ms, which is too little.
void Overrun(const char* name, const Predictor& model, const TensorMap& inputs,
             bool async = false) {
  constexpr int kRequests = 100;
  std::vector<double> wall, own;
  int cancelled = 0;
  model.Run(inputs);
  for (int i = 0; i < kRequests; ++i) {
    const double before = ThreadMilliseconds();
    const double time = Microseconds([&] {
      const RunOptions options{.deadline = Clock::now() + 5ms};
      try {
        async ? model.RunAsync(inputs, options).get() : model.Run(inputs, options);
      } catch (const Cancelled&) {
        ++cancelled;
      }
    });
    own.push_back(std::max(ThreadMilliseconds() - before - 5, 0.0));
    wall.push_back(time / 1000 - 5);
  }
  Say(name, ": ", cancelled, " of ", kRequests, " cancelled; late by a median of ",
      Percentile(wall, 50), " ms and at most ", Percentile(wall, 100), " ms",
      async ? ""
            : Text("; own CPU time a median of ", Percentile(own, 50), " ms and at most ",
                   Percentile(own, 100), " ms over"));
}

void Deadlines() {
  const PredictorOptions options = OnNewPool();
  const auto net = [&](const char* text) { return Predictor({ParseNet(text), {}}, options); };
  const Predictor resnet(ResNet50(), options);
  const auto all = [&] {
    Overrun("ResNet-50", resnet, Images(2));
    Overrun("ResNet-50 by RunAsync", resnet, Images(2), true);
    Overrun(
        "TopK of one row",
        net(R"(op { type: "TopK" input: "x" output: ["y", "at"] arg { name: "k" i: 2000000 } })"),
        {{"x", RandomTensor({DType::kFloat, {1, 5'000'000}}, -1, 1)}});
    Overrun("SparseLengthsSum of one bag",
            net(R"(op { type: "SparseLengthsSum" input: ["table", "ids", "n"] output: "y" })"),
            {{"table", RandomTensor({DType::kFloat, {100'000, 128}}, -1, 1)},
             {"ids", RandomTensor({DType::kInt32, {5'000'000}}, 0, 99'999)},
             {"n", RandomTensor({DType::kInt32, {1}}, 5e6, 5e6)}});
    Overrun(
        "MaxPool of one row",
        net(R"(op { type: "MaxPool1D" input: "x" output: "y" arg { name: "kernel" i: 100000 } })"),
        {{"x", RandomTensor({DType::kFloat, {1, 1, 200'000}}, -1, 1)}});
  };
  Say("Alone:");
  all();
  Say("Beside ResNet-50 requests on the same pool:");
  const LargeRequests load(options);
  all();
}

void Flood() {
  constexpr int64_t kRequests = 1'000'000;
  const Predictor ranker = Ranker(0);
  const TensorMap request = Request(256);
  std::atomic<int64_t> served = 0, refused = 0, failed = 0;
  const auto count = [&](TensorMap, const std::exception_ptr& error) {
    try {
      if (error) std::rethrow_exception(error);
      ++served;
    } catch (const OutOfResources&) {
      ++refused;
    } catch (const Error&) {
      ++failed;
    }
  };
  for (int64_t i = 0; i < kRequests; ++i) {
    TensorMap copy;  // A service's requests do not share their memory.
    for (const auto& [name, tensor] : request) copy[name] = tensor.Clone();
    ranker.RunAsync(std::move(copy), {}, count);
  }
  while (served + refused + failed < kRequests) std::this_thread::sleep_for(1ms);
  Say(served.load(), " served, ", refused.load(), " refused, ", failed.load(), " failed; at most ",
      Kilobytes("VmHWM:"), " kB resident");
}

void Burst() {
  const Predictor ranker = Ranker(0);
  const auto small_requests = [&, request = Request(64)](int count) {
    for (int i = 0; i < count; ++i) ranker.Run(request);
  };
  const auto burst = [&] {
    const TensorMap huge = Request(1'000'000);
    std::vector<std::thread> callers(4);
    for (std::thread& caller : callers) caller = std::thread([&] { ranker.Run(huge); });
    for (std::thread& caller : callers) caller.join();
  };
  small_requests(1000);
  Say("settled: ", Kilobytes(), " kB resident");
  burst();
  Say("after four huge batches at once: ", Kilobytes(), " kB");
  small_requests(25);
  Say("after 25 small requests: ", Kilobytes(), " kB");
  burst();
  std::this_thread::sleep_for(1500ms);
  Say("after another burst and 1.5 s without requests: ", Kilobytes(), " kB");
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  return doppio::RunChosen(argc, argv,
                           {{"latency", doppio::Latency},
                            {"deadlines", doppio::Deadlines},
                            {"flood", doppio::Flood},
                            {"burst", doppio::Burst}});
}
