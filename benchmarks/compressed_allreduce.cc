// Compares CompressedAllreduce with MPI_Allreduce on normally distributed floats, on one thread per
// rank. Run it under mpirun with TCP over loopback, as docs/distributed.md shows: the bytes are
// Linux's count for that interface, with all headers. The argument is the size in MiB.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <random>
#include <vector>

#include "doppio/doppio.h"
#include "doppio/mpi_session.h"

namespace {

using doppio::Argument;

constexpr size_t kRuns = 7;

// Once all ranks are here.
double LoopbackBytes() {
  MPI_Barrier(MPI_COMM_WORLD);
  std::FILE* const file = std::fopen("/sys/class/net/lo/statistics/tx_bytes", "r");
  DOPPIO_CHECK(file != nullptr, "cannot read the loopback interface's counter");
  double bytes = 0;
  const int fields = std::fscanf(file, "%lf", &bytes);
  std::fclose(file);
  DOPPIO_CHECK(fields == 1, "the loopback interface's counter is not a number");
  MPI_Barrier(MPI_COMM_WORLD);
  return bytes;
}

struct Cost {
  double bytes = INFINITY;  // The least of the runs, since other programs can only add to it.
  double seconds = 0;       // The median.
};

Cost Measure(const std::function<void()>& run) {
  run();
  Cost cost;
  std::vector<double> times;
  while (times.size() < kRuns) {
    const double before = LoopbackBytes(), start = MPI_Wtime();
    run();
    MPI_Barrier(MPI_COMM_WORLD);
    times.push_back(MPI_Wtime() - start);
    cost.bytes = std::min(cost.bytes, LoopbackBytes() - before);
  }
  std::ranges::sort(times);
  cost.seconds = times[kRuns / 2];
  return cost;
}

// The root mean square of the error, over that of the sum.
double RelativeError(std::span<const float> got, std::span<const float> sum) {
  double error = 0, signal = 0;
  for (size_t i = 0; i < sum.size(); ++i) {
    error += (got[i] - sum[i]) * (got[i] - sum[i]);
    signal += sum[i] * sum[i];
  }
  return std::sqrt(error / signal);
}

void Compare(int count) {
  const doppio::MpiSession session(MPI_COMM_WORLD);
  doppio::Workspace workspace({.pool = std::make_shared<doppio::ThreadPool>(1), .seed = 1});
  workspace.RunOperatorOnce({.type = "CreateCommonWorld", .outputs = {"world"}});
  // All three arrays come from one allocator, so that none is favoured by huge pages.
  doppio::Tensor values(doppio::DType::kFloat, {count}), exact(values.type());
  const std::span<float> x = values.mutable_values<float>(), sum = exact.mutable_values<float>();
  std::mt19937 random(static_cast<unsigned>(session.rank()));
  std::normal_distribution<float> normal;
  for (float& value : x) value = normal(random);
  workspace.Feed("x", values);

  const Cost plain = Measure(
      [&] { MPI_Allreduce(x.data(), sum.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); });
  const auto report = [&](const std::string& name, Cost cost, double error) {
    if (session.rank() != 0) return;
    std::printf("%-14s %15.0f %7.2f %9.4f %8.1f\n", name.c_str(), cost.bytes / session.size(),
                plain.bytes / std::max(cost.bytes, 1.0), error, cost.seconds * 1e3);
  };
  if (session.rank() == 0) std::puts("method          bytes per rank   fewer     error       ms");
  report("MPI_Allreduce", plain, 0);
  for (const int bits : {32, 8, 4, 2, 1}) {
    doppio::OpSpec op{bits == 32 ? "Allreduce" : "CompressedAllreduce", {"world", "x"}, {"y"}};
    if (bits != 32) op.SetArg(Argument::Int("bitwidth", bits));
    const doppio::Net net({.ops = {op}});
    const Cost cost = Measure([&] { net.Run(workspace); });
    report(bits == 32 ? op.type : doppio::Text(bits, "-bit"), cost,
           RelativeError(workspace.Fetch("y").values<float>(), sum));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const int mebibytes = argc > 1 ? std::atoi(argv[1]) : 64;
  DOPPIO_CHECK(mebibytes > 0 && mebibytes < 2048, "the size must be from 1 to 2047 MiB");
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
  Compare(mebibytes << 18);
  MPI_Finalize();
} catch (const doppio::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
