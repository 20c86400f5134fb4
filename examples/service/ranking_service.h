#pragma once

#include <httplib.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>

#include "doppio/predictor.h"

// Answers POST /rank with the scores of ranker.pbtxt:
//
//   {"candidates": [{"dense": [13 numbers], "history": [ids], "item": [ids]}, ...]}
//   {"scores": [0.51, ...]}
//
// A failure gets {"error": "..."}, with the status 400 for a bad request, 413 for one over 1 MiB,
// 500 for a fault of the model, 503 when the server is overloaded and 504 past the time limit.
class RankingService {
 public:
  RankingService(doppio::Predictor model, std::chrono::milliseconds time_limit);

  // From any thread. Requests in flight finish on the old model.
  void Replace(doppio::Predictor model);

  httplib::Server& server() { return server_; }

 private:
  doppio::Predictor Model();
  // Waits for a core first, so that many connections do not make each other late.
  doppio::TensorMap Run(const doppio::TensorMap& inputs);
  void Rank(const std::string& body, httplib::Response& response);

  const std::chrono::milliseconds time_limit_;
  std::mutex mutex_;
  std::condition_variable core_freed_;
  unsigned free_cores_;      // Guarded by mutex_.
  doppio::Predictor model_;  // Guarded by mutex_.
  httplib::Server server_;
};
