#include <gflags/gflags.h>

#include <cstdio>

#include "ranking_service.h"

DEFINE_string(init_net, EXAMPLE_DIR "/ranker_init.pbtxt", "The net that makes the weights.");
DEFINE_string(net, EXAMPLE_DIR "/ranker.pbtxt", "The net that scores candidates.");
DEFINE_string(host, "127.0.0.1", "The address to listen on.");
DEFINE_int32(port, 8080, "The port to listen on.");
DEFINE_int32(time_limit_ms, 100, "How long a request may take.");

int main(int argc, char** argv) try {
  gflags::SetUsageMessage("serves POST /rank");
  gflags::ParseCommandLineFlags(&argc, &argv, true);
  // The server runs requests side by side on its own threads, so Doppio needs none.
  doppio::PredictorOptions options;
  options.workspace.pool = std::make_shared<doppio::ThreadPool>(1);
  // A model that lacks a weight then fails now, and not in every request.
  options.expected_inputs = {{"dense", doppio::DType::kFloat, doppio::Shape{doppio::kFreeDim, 13}},
                             {"history_ids"},
                             {"history_lengths"},
                             {"item_ids"},
                             {"item_lengths"}};
  RankingService service(doppio::Predictor::Load(FLAGS_init_net, FLAGS_net, options),
                         std::chrono::milliseconds(FLAGS_time_limit_ms));
  DOPPIO_CHECK(service.server().bind_to_port(FLAGS_host, FLAGS_port), "cannot listen on ",
               FLAGS_host, ":", FLAGS_port);
  std::fprintf(stderr, "listening on http://%s:%d/rank\n", FLAGS_host.c_str(), FLAGS_port);
  return service.server().listen_after_bind() ? 0 : 1;
} catch (const doppio::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
