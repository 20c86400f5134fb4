#include <algorithm>
#include <cmath>
#include <ctime>
#include <optional>
#include <random>
#include <thread>

#include "benchmarks/measurement.h"

// What the framework itself costs, through each interface. See docs/performance.md.

namespace doppio {
namespace {

// No rule shortens it, so it shows the cost per operator.
std::string Chain(int count) {
  std::string text = "name: 'chain'\n";
  for (int i = 0; i < count; ++i) {
    text += Text("op { type: 'Copy' input: 't", i, "' output: 't", i + 1, "' }\n");
  }
  return text;
}

void Calls() {
  const Tensor one = Tensor::From<float>({1}, {1});
  for (const int count : {1, 1000}) {
    const NetSpec net = ParseNet(Chain(count));
    const auto report = [&](const char* name, const auto& action) {
      Say(name, " of ", count, ": ", Rounded(Best(20000 / count, action) * 1000 / count),
          " ns per operator");
    };
    const Predictor predictor({net, {}});
    Workspace fed = predictor.NewWorkspace();
    fed.Feed("t0", one);
    report("Predictor::Run(workspace)", [&] { predictor.Run(fed); });
    const TensorMap inputs = {{"t0", one}};
    report("Predictor::Run(inputs)", [&] { predictor.Run(inputs); });
    Workspace plain;
    plain.Feed("t0", one);
    plain.CreateNet(net);
    report("RunNet", [&] { plain.RunNet("chain"); });
    report("RunNetOnce", [&] { plain.RunNetOnce(net); });
    if (count == 1) report("RunOperatorOnce", [&] { plain.RunOperatorOnce(net.ops[0]); });
  }
}

void Load() {
  for (const int count : {1'000, 10'000, 100'000, 1'000'000}) {
    const std::string text = Chain(count);
    std::optional<Predictor> predictor;
    const double time = Microseconds([&] {
      predictor.emplace(Model{ParseNet(text), {}});
      predictor->Run({{"t0", Tensor::From<float>({1}, {1})}});
    });
    Say(predictor->net().step_count(), " operators: first result after ", Rounded(time / 1000),
        " ms, with a peak of ", Kilobytes("VmHWM:") / 1024, " MB");
  }
}

void ChangingBatches() {
  const Predictor model = Ranker(0);
  Workspace workspace = model.NewWorkspace();
  for (const int64_t largest : {16, 256}) {
    std::vector<TensorMap> requests;
    for (int64_t batch = 1; batch <= largest; ++batch) requests.push_back(Request(batch));
    std::vector<size_t> order(5000);
    std::mt19937 random(1);
    for (size_t& request : order) request = random() % requests.size();
    const auto serve = [&] {
      for (const size_t request : order) {
        for (const auto& [name, tensor] : requests[request]) workspace.Feed(name, tensor);
        model.Run(workspace);
      }
    };
    const double shuffled = Best(1, serve) / 5000;
    std::ranges::sort(order);
    const double sorted = Best(1, serve) / 5000;
    Say("batches of 1 to ", largest, ": ", Rounded(shuffled), " us shuffled, ", Rounded(sorted),
        " us sorted, ratio ", Rounded(shuffled / sorted));
  }
}

void IdlePool() {
  ThreadPool pool(8);
  pool.ParallelFor(1000, 1, [](Range) {});
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::seconds(1));
  Say("CPU time in an idle second: ", (std::clock() - before) * 1'000'000 / CLOCKS_PER_SEC, " us");
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  return doppio::RunChosen(argc, argv,
                           {{"calls", doppio::Calls},
                            {"load", doppio::Load},
                            {"batches", doppio::ChangingBatches},
                            {"idle", doppio::IdlePool}});
}
