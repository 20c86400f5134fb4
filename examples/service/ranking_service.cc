#include "ranking_service.h"

#include <nlohmann/json.hpp>

namespace {

using doppio::Tensor;
using nlohmann::json;

constexpr int64_t kDenseFeatures = 13;
constexpr size_t kLargestRequest = 1 << 20;

doppio::TensorMap ToInputs(const json& candidates) {
  DOPPIO_CHECK(candidates.is_array(), "candidates must be a list");
  const auto rows = static_cast<int64_t>(candidates.size());
  std::vector<float> dense;
  for (const json& candidate : candidates) {
    const auto row = candidate.at("dense").get<std::vector<float>>();
    DOPPIO_CHECK(std::ssize(row) == kDenseFeatures, "a candidate needs ", kDenseFeatures,
                 " dense features, but one has ", row.size());
    dense.insert(dense.end(), row.begin(), row.end());
  }
  doppio::TensorMap inputs = {{"dense", Tensor::From<float>(dense, {rows, kDenseFeatures})}};
  for (const std::string bag : {"history", "item"}) {
    std::vector<int64_t> ids;
    std::vector<int32_t> lengths;
    for (const json& candidate : candidates) {
      for (const json& id : candidate.at(bag)) {
        DOPPIO_CHECK(id.is_number_integer(), "the ids in ", bag, " must be integers");
        ids.push_back(id.get<int64_t>());
      }
      lengths.push_back(static_cast<int32_t>(candidate.at(bag).size()));
    }
    inputs[bag + "_ids"] = Tensor::From<int64_t>(ids, {std::ssize(ids)});
    inputs[bag + "_lengths"] = Tensor::From<int32_t>(lengths, {rows});
  }
  return inputs;
}

}  // namespace

RankingService::RankingService(doppio::Predictor model, std::chrono::milliseconds time_limit)
    : time_limit_(time_limit), model_(std::move(model)) {
  server_.set_payload_max_length(kLargestRequest);
  server_.set_tcp_nodelay(true);
  server_.Post("/rank", [this](const httplib::Request& request, httplib::Response& response) {
    Rank(request, response);
  });
}

void RankingService::Replace(doppio::Predictor model) {
  const std::lock_guard lock(mutex_);
  std::swap(model_, model);  // The old one is freed outside the lock.
}

doppio::Predictor RankingService::Model() {
  const std::lock_guard lock(mutex_);
  return model_;
}

void RankingService::Rank(const httplib::Request& request, httplib::Response& response) {
  const doppio::RunOptions options{.deadline = std::chrono::steady_clock::now() + time_limit_};
  json answer;
  try {
    const doppio::TensorMap outputs =
        Model().Run(ToInputs(json::parse(request.body).at("candidates")), options);
    const std::span<const float> scores = outputs.at("scores").values<float>();
    answer["scores"] = std::vector(scores.begin(), scores.end());
  } catch (const doppio::Cancelled& error) {
    response.status = 503;
    answer["error"] = error.what();
  } catch (const std::exception& error) {
    response.status = 400;
    answer["error"] = error.what();
  }
  response.set_content(answer.dump(-1, ' ', false, json::error_handler_t::replace),
                       "application/json");
}
