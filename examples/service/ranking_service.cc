#include "ranking_service.h"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>
#include <thread>

#include "connection_threads.h"

namespace {

using doppio::Tensor;
using nlohmann::json;

constexpr int64_t kDenseFeatures = 13;
constexpr size_t kLargestRequest = 1 << 20;

template <class... Parts>
void Require(bool holds, const Parts&... message) {
  if (!holds) doppio::FailAs(doppio::ErrorKind::kInvalidInput, message...);
}

doppio::TensorMap ToInputs(const std::string& body) try {
  const json request = json::parse(body);
  const json& candidates = request.at("candidates");
  Require(candidates.is_array(), "candidates must be a list");
  const auto rows = static_cast<int64_t>(candidates.size());
  std::vector<float> dense;
  for (const json& candidate : candidates) {
    const auto row = candidate.at("dense").get<std::vector<float>>();
    Require(std::ssize(row) == kDenseFeatures, "a candidate needs ", kDenseFeatures,
            " dense features, but one has ", row.size());
    dense.insert(dense.end(), row.begin(), row.end());
  }
  doppio::TensorMap inputs = {{"dense", Tensor::From<float>(dense, {rows, kDenseFeatures})}};
  for (const std::string bag : {"history", "item"}) {
    std::vector<int64_t> ids;
    std::vector<int32_t> lengths;
    for (const json& candidate : candidates) {
      for (const json& id : candidate.at(bag)) {
        Require(id.is_number_integer(), "the ids in ", bag, " must be integers");
        ids.push_back(id.get<int64_t>());
      }
      lengths.push_back(static_cast<int32_t>(candidate.at(bag).size()));
    }
    inputs[bag + "_ids"] = Tensor::From<int64_t>(ids, {std::ssize(ids)});
    inputs[bag + "_lengths"] = Tensor::From<int32_t>(lengths, {rows});
  }
  return inputs;
} catch (const json::exception& error) {
  throw doppio::InvalidInput(error.what());
}

void Answer(httplib::Response& response, int status, const json& body) {
  response.status = status;
  response.set_content(body.dump(-1, ' ', false, json::error_handler_t::replace),
                       "application/json");
}

// httplib's default is SO_REUSEPORT, with which a second server would share the port unnoticed.
void BindAlone(socket_t socket) {
#ifdef _WIN32
  constexpr int kOption = SO_EXCLUSIVEADDRUSE;
#else
  constexpr int kOption = SO_REUSEADDR;
#endif
  const int yes = 1;
  setsockopt(socket, SOL_SOCKET, kOption, reinterpret_cast<const char*>(&yes), sizeof(yes));
}

}  // namespace

RankingService::RankingService(doppio::Predictor model, std::chrono::milliseconds time_limit)
    : time_limit_(time_limit),
      free_cores_(std::max(1U, std::thread::hardware_concurrency())),
      model_(std::move(model)) {
  server_.new_task_queue = [] { return new ConnectionThreads(); };
  server_.set_socket_options(BindAlone);
  server_.set_tcp_nodelay(true);
  // httplib's own limit sees only Content-Length, and so neither chunked nor compressed bodies.
  const auto handle = [this](const httplib::Request& request, httplib::Response& response,
                             const httplib::ContentReader& read) {
    std::string body;
    size_t size = 0;
    const auto receive = [&](const char* data, size_t count) {
      if ((size += count) <= kLargestRequest) body.append(data, count);
      return true;  // The rest is read and dropped, so that the client gets the answer.
    };
    const bool whole = request.is_multipart_form_data()
                           ? read([](const auto& /*part*/) { return true; }, receive)
                           : read(receive);
    if (request.method != "POST" || request.path != "/rank") {
      Answer(response, 404, {{"error", "expected POST /rank"}});
    } else if (size > kLargestRequest) {
      Answer(response, 413, {{"error", doppio::Text("the limit is ", kLargestRequest, " bytes")}});
    } else if (!whole) {
      Answer(response, 400, {{"error", "the body is incomplete"}});
    } else {
      Rank(body, response);
    }
  };
  // Without a handler, httplib would keep a body of any size before it answers 404.
  server_.Post(".*", handle).Put(".*", handle).Patch(".*", handle).Delete(".*", handle);
}

void RankingService::Replace(doppio::Predictor model) {
  const std::lock_guard lock(mutex_);
  std::swap(model_, model);  // The old one is freed outside the lock.
}

doppio::Predictor RankingService::Model() {
  const std::lock_guard lock(mutex_);
  return model_;
}

doppio::TensorMap RankingService::Run(const doppio::TensorMap& inputs) {
  const auto deadline = std::chrono::steady_clock::now() + time_limit_;
  {
    std::unique_lock lock(mutex_);
    if (!core_freed_.wait_until(lock, deadline, [this] { return free_cores_ > 0; })) {
      throw doppio::OutOfResources("all cores are busy");
    }
    --free_cores_;
  }
  const auto free_core = [](RankingService* service) {
    const std::lock_guard lock(service->mutex_);
    ++service->free_cores_;
    service->core_freed_.notify_one();
  };
  const std::unique_ptr<RankingService, decltype(free_core)> on_return(this, free_core);
  return Model().Run(inputs, {.deadline = deadline});
}

void RankingService::Rank(const std::string& body, httplib::Response& response) {
  try {
    const doppio::TensorMap outputs = Run(ToInputs(body));
    const std::span<const float> scores = outputs.at("scores").values<float>();
    Answer(response, 200, {{"scores", std::vector(scores.begin(), scores.end())}});
  } catch (const doppio::InvalidInput& error) {
    Answer(response, 400, {{"error", error.client_message()}});
  } catch (const doppio::OutOfResources&) {
    Answer(response, 503, {{"error", "the server is overloaded"}});
  } catch (const doppio::Cancelled&) {
    Answer(response, 504, {{"error", "the request took too long"}});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());  // It may name the server's files.
    Answer(response, 500, {{"error", "the server has failed"}});
  }
}
