#pragma once

#include <httplib.h>

#include <chrono>
#include <mutex>

#include "doppio/predictor.h"

// Answers POST /rank with the scores of ranker.pbtxt:
//
//   {"candidates": [{"dense": [13 numbers], "history": [ids], "item": [ids]}, ...]}
//   {"scores": [0.51, ...]}
//
// A bad request gets status 400 and {"error": "..."}, and one that takes too long gets 503.
class RankingService {
 public:
  RankingService(doppio::Predictor model, std::chrono::milliseconds time_limit);

  // From any thread. Requests in flight finish on the old model.
  void Replace(doppio::Predictor model);

  httplib::Server& server() { return server_; }

 private:
  doppio::Predictor Model();
  void Rank(const httplib::Request& request, httplib::Response& response);

  const std::chrono::milliseconds time_limit_;
  std::mutex mutex_;
  doppio::Predictor model_;  // Guarded by mutex_.
  httplib::Server server_;
};
